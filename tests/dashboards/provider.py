"""An OIDC provider on loopback that signs in whoever `email` names."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwk, jwt

SECRETS = """[auth]
redirect_uri = "{site}/oauth2callback"
cookie_secret = "a secret of this test that is long enough"
client_id = "cavvy"
client_secret = "another"
server_metadata_url = "{provider}/.well-known/openid-configuration"
"""
_KEY = jwk.ECKey.generate_key("P-256", {"kid": "test"})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, base = urlsplit(self.path), self.server.base
        if url.path == "/authorize":
            query = dict(parse_qsl(url.query))
            self.server.nonce, answer = query["nonce"], {"code": "1", "state": query["state"]}
            self.send_response(302)
            self.send_header("Location", f"{query['redirect_uri']}?{urlencode(answer)}")
            self.end_headers()
        elif url.path == "/keys":
            self._reply({"keys": [_KEY.as_dict(private=False)]})
        else:
            places = {"authorization_endpoint": "authorize", "token_endpoint": "token"}
            places = {key: f"{base}/{own}" for key, own in (places | {"jwks_uri": "keys"}).items()}
            self._reply(
                places | {"issuer": base, "id_token_signing_alg_values_supported": ["ES256"]}
            )

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        server, now = self.server, int(time.time())
        claims = {"iss": server.base, "aud": "cavvy", "sub": "1", "iat": now, "exp": now + 600}
        claims |= {"nonce": server.nonce, "email": server.email}
        token = jwt.encode({"alg": "ES256", "kid": "test"}, claims, _KEY)
        self._reply({"access_token": "a", "token_type": "Bearer", "id_token": token})

    def _reply(self, document):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.base = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
