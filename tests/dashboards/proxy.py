"""nginx with TLS in front of the dashboard, set up as the manual says."""

import contextlib
import os
import re
import shutil
import socket
import subprocess

import pytest

from tests.flows.waiting import until
from tests.servers import ROOT, program

_AROUND = """daemon off; master_process off; pid nginx.pid; events {{}}
http {{
access_log off; client_body_temp_path t; proxy_temp_path t;
fastcgi_temp_path t; scgi_temp_path t; uwsgi_temp_path t;
{}
}}"""


@contextlib.contextmanager
def tls_proxy(folder, port, behind):
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if nginx is None:
        pytest.skip("needs the program nginx")
    certify = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout cavvy.key -out cavvy.crt"
    )
    subprocess.run([program("openssl"), *certify.split()], cwd=folder, check=True)
    [server] = re.findall(r"(?s)\n(server {.*?)```", (ROOT / "docs/dashboard.md").read_text())
    server = server.replace("listen 443", f"listen 127.0.0.1:{port}").replace("/etc/ssl/", "")
    server = server.replace("http://127.0.0.1:8501", behind)
    (folder / "nginx.conf").write_text(_AROUND.format(server))

    def listens():
        assert process.poll() is None, "nginx did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            until(listens)
            yield f"https://127.0.0.1:{port}"
        finally:
            process.kill()
