"""An OAuth token issuer on loopback, which publishes its metadata and keys and signs whatever a test asks for."""

import itertools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

AUDIENCE = "https://mcp.example.com"

_ids = itertools.count(1)


class SigningKey:
    def __init__(self, algorithm="ES256", *, id=None, bits=2048):
        self.algorithm, self.id = algorithm, id or f"key-{next(_ids)}"
        if algorithm == "EdDSA":
            self.private = ed25519.Ed25519PrivateKey.generate()
        elif algorithm == "ES256":
            self.private = ec.generate_private_key(ec.SECP256R1())
        else:
            self.private = rsa.generate_private_key(65537, bits)
        to_jwk = jwt.get_algorithm_by_name(algorithm).to_jwk
        self.jwk = to_jwk(self.private.public_key(), as_dict=True) | {"kid": self.id}
        self.signer = jwt.PyJWK(to_jwk(self.private, as_dict=True), algorithm)


class Issuer:
    """It publishes `keys` and signs with the last. `documents` by path may be changed, and `requests` has each path."""

    def __init__(self, path="", *, key=None):
        self.keys, self.requests, self.down = [key or SigningKey()], [], False
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.requests.append(self.path)
                document = ({"/keys": {"keys": [key.jwk for key in issuer.keys]}} | issuer.documents).get(self.path)
                body = document if isinstance(document, bytes) else json.dumps(document).encode()
                self.send_response(503 if issuer.down else 404 if document is None else 200)
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = self.origin + path
        self.metadata = {"issuer": self.url, "jwks_uri": f"{self.origin}/keys"}
        self.documents = {f"/.well-known/oauth-authorization-server{path}": self.metadata}
        self.auth = {"issuer": self.url, "audience": AUDIENCE}
        """The `auth` section of a proxy that trusts this issuer."""

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._server.shutdown()
        self._server.server_close()

    def bearer(self, sub="alice", *, key=None, header=None, **claims):
        """An `Authorization` value. A claim or a header field that is None is left out."""
        key = key or self.keys[-1]
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": sub, "exp": int(time.time()) + 3600, **claims}
        payload = json.dumps(_given(claims)).encode()
        fields = _given({"kid": key.id, **(header or {})})
        return "Bearer " + jwt.PyJWS().encode(payload, key.signer, key.algorithm, fields)

    def headers(self, sub="alice", **claims):
        return {"authorization": self.bearer(sub, **claims)}

    def bad_bearers(self):
        """`Authorization` values that must all be refused, by what is wrong with them."""
        now, good = int(time.time()), self.bearer()
        head, body, signature = good.split(".")
        claims = jwt.decode(good.split()[1], options={"verify_signature": False})
        return {
            "empty": "Bearer",
            "another scheme": good.replace("Bearer", "Basic"),
            "no scheme": good.split()[1],
            "two tokens": f"{good}, {good}",
            "not a JWT": "Bearer opaque-token",
            "not ASCII": "Bearer \xe9.\xe9.\xe9",
            "not JSON": "Bearer AAAA.AAAA.AAAA",
            "header is a list": f"Bearer W10.{body}.{signature}",
            "algorithm is a list": f"Bearer eyJhbGciOltdfQ.{body}.{signature}",
            "cut short": good[:-8],
            "no signature": f"{head}.{body}.",
            "another body": f"{head}.{self.bearer('mallory').split('.')[1]}.{signature}",
            "unsigned": "Bearer " + jwt.encode(claims, None, "none"),
            "symmetric": "Bearer "
            + jwt.encode(claims, jwt.PyJWK({"kty": "oct", "k": "k" * 44}), "HS256", {"kid": self.keys[-1].id}),
            "unknown key": self.bearer(key=SigningKey()),
            "another key under a known id": self.bearer(key=SigningKey(id=self.keys[-1].id)),
            "carries its own key": self.bearer(key=(own := SigningKey()), header={"jwk": own.jwk, "kid": None}),
            "unknown critical header": self.bearer(header={"crit": ["x"], "x": 1}),
            "just expired": self.bearer(exp=now - 1),
            "long expired": self.bearer(exp=now - 3600),
            "never expires": self.bearer(exp=None),
            "expires at infinity": self.bearer(exp=float("inf")),
            "expiry is NaN": self.bearer(exp=float("nan")),
            "expiry is text": self.bearer(exp=str(now + 3600)),
            "expiry is a list": self.bearer(exp=[now + 3600]),
            "not valid yet": self.bearer(nbf=now + 3600),
            "another audience": self.bearer(aud="https://other.example.com"),
            "longer audience": self.bearer(aud=AUDIENCE + ".evil.example"),
            "no audience": self.bearer(aud=None),
            "another issuer": self.bearer(iss="https://other.example.com"),
            "part of the issuer": self.bearer(iss=self.url[:-1]),
            "no issuer": self.bearer(iss=None),
            "nobody": self.bearer(None),
            "too long": self.bearer(padding="x" * 30_000),
        }


def _given(fields):
    return {name: value for name, value in fields.items() if value is not None}
