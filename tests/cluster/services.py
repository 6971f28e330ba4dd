"""The services of docker/compose.yaml as processes, with S3 and Ray. Only for the namespace."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil

from tests import servers
from tests.flows.waiting import until

SECRETS = {
    "POSTGRES_PASSWORD": servers.PASSWORD.replace("%2F", "/"),
    "PREFECT_PASSWORD": "hunter2-prefect",
    "DASHBOARD_PASSWORD": "hunter2-dashboard",
    "AWS_SECRET_ACCESS_KEY": "hunter2-s3",
}
SETTINGS = SECRETS | {
    "CAVVY_ARTIFACTS": "s3://cavvy/lab",
    "CAVVY_GPUS": "1",
    "CAVVY_LEASE_SECONDS": "8",
    "AWS_ACCESS_KEY_ID": "tests",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:8333",
}
RAY = "127.0.0.2:6379"


def compose(settings):
    """The finished process of `docker compose config`, which needs no engine."""
    command = [servers.program("docker-compose"), "--file", servers.ROOT / "docker/compose.yaml"]
    command += ["--env-file", os.devnull, "--profile", "gpu", "config", "--format", "json"]
    return subprocess.run(command, env=settings, capture_output=True, text=True)


class Services:
    """All of them end with the namespace. Each has a log, and a home that no other sees."""

    def __init__(self, folder):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "not in a namespace"
        self.folder, self.processes = folder, {}
        described = compose(SETTINGS | {"PREFECT_UI_FILES": f"{folder}/ui"})
        self.described = json.loads(described.stdout)["services"]
        self.api = httpx.Client(
            base_url="http://127.0.0.1:4200/api",
            auth=("admin", SECRETS["PREFECT_PASSWORD"]),
            timeout=120,
        )

    def environment(self, service):
        """A service's variables, with loopback for the names of the others."""
        found = {}
        for key, value in self.described[service]["environment"].items():
            if value is not None:
                value = value.replace("@postgres:", "@127.0.0.1:").replace(
                    "//prefect:", "//127.0.0.1:"
                )
                found[key] = "127.0.0.1" if value == "postgres" else value
        return found

    def start(self, name, command, variables=None):
        (home := self.folder / name).mkdir(exist_ok=True)
        own = {
            "MACHINE": name,
            "CAVVY_HOME": f"{home}/workspace",
            "PREFECT_HOME": f"{home}/prefect",
        }
        kept = {
            k: v
            for k, v in os.environ.items()
            if not k.startswith(("CAVVY_", "PREFECT_A", "PG")) and k not in SETTINGS
        }
        with (self.folder / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                command, env=kept | own | (variables or {}), cwd=home, stdout=log, stderr=log
            )
        return self.processes[name]

    def up(self, service, name=None, health_port=8080):
        variables = self.environment(service) | {"PREFECT_WORKER_WEBSERVER_PORT": str(health_port)}
        return self.start(name or service, self.described[service]["command"], variables)

    def wait_until_healthy(self, service, health_port=8080):
        _, *check = self.described[service]["healthcheck"]["test"]
        check = [word.replace(":8080/", f":{health_port}/") for word in check]
        if service == "postgres":
            check[0] = servers.program(check[0])
        else:
            port = int(check[-1].rpartition(":")[2].partition("/")[0])
            until(lambda: self._listens(service, "127.0.0.1", port), seconds=400)
        until(lambda: subprocess.run(check, capture_output=True).returncode == 0)

    def start_s3(self):
        keys = {"accessKey": "tests", "secretKey": SECRETS["AWS_SECRET_ACCESS_KEY"]}
        identity = {"name": "tests", "credentials": [keys], "actions": ["Admin"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = ["-ip=127.0.0.1", "-dir=.", "-master.telemetry=false", "-volume.port=8090"]
        options += ["-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0"]
        options += ["-s3", f"-s3.config={self.folder}/s3.json", "-s3.port.iceberg=0"]
        self.start("s3", [servers.program("weed"), "server", *options])

    def make_bucket(self):
        import s3fs

        until(lambda: self._listens("s3", "127.0.0.1", 8333), seconds=400)
        s3fs.S3FileSystem(skip_instance_cache=True).mkdir("cavvy")

    def start_ray(self):
        """A head with two cores, and a node with two cores and a GPU that is only a number."""
        (Path.home() / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        head = ["--head", "--include-dashboard=false", "--no-monitor", "--num-gpus=0"]
        self._start_node("head", "127.0.0.2", [*head, f"--temp-dir={tempfile.mkdtemp()}"])
        self._start_node("node", "127.0.0.3", [f"--address={RAY}", "--num-gpus=1"])

    def _start_node(self, name, address, options):
        """Ray gives its own agents a fixed time to start, which a busy machine may miss."""
        command = ["ray", "start", "--block", "--disable-usage-stats", "--num-cpus=2", *options]
        command += [f"--node-ip-address={address}", "--object-store-memory=80000000"]
        variables = {"RAY_health_check_period_ms": "1000", "RAY_enable_worker_prestart": "0"}
        variables |= {"RAY_prestart_worker_first_driver": "0", "PYTHONUNBUFFERED": "1"}
        variables["RAY_worker_register_timeout_seconds"] = "300"
        for _ in range(5):
            process = self.start(name, command, variables)
            until(lambda own=process: own.poll() or "runtime started" in self.log(name), 400)
            if process.poll() is None:
                return
        raise AssertionError(self.log(name))

    def kill(self, name):
        """The whole machine, at once."""
        root = psutil.Process(self.processes[name].pid)
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def ask(self, path, **body):
        time.sleep(0.2)  # Tests ask in a loop, and the server has better things to do.
        return self.api.post(path, json=body).raise_for_status().json()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def _log_while_alive(self, name):
        assert self.processes[name].poll() is None, self.log(name)
        return self.log(name)

    def _listens(self, name, host, port):
        self._log_while_alive(name)
        with socket.socket() as probe:
            return probe.connect_ex((host, port)) == 0


def in_namespace(command, home):
    """A command that has loopback and no other network, and whose children all end with it."""
    unshare = [servers.program("setpriv"), "--pdeathsig", "KILL"]  # Even if pytest is killed.
    unshare += [servers.program("unshare"), "-n", "-p", "-f", "--kill-child", "--mount-proc"]
    if os.geteuid() != 0:
        unshare += ["--map-current-user", "--keep-caps"]
    script = f'{servers.program("ip")} link set lo up && "$@"; exit $?'
    dropped = ("AWS_", "RAY_", "PREFECT_", "PYTEST_", "CUDA_", "XDG_CONFIG")
    variables = {
        key: value
        for key, value in os.environ.items()
        if not key.startswith(dropped) and not key.lower().endswith("_proxy")
    }
    variables |= {
        "HOME": str(home),
        "TMPDIR": str(home),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "DO_NOT_TRACK": "1",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # At Ray's 15, its workers starve beside the other tests.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.urandom(16).hex(),
    }
    return subprocess.run(
        [*unshare, "sh", "-c", script, "sh", *command],
        cwd=servers.ROOT,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=3600,
    )
