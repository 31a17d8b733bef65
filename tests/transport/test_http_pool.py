"""The HTTP client, against servers on loopback that say exactly what each test needs."""

import asyncio
import datetime
import ssl
from contextlib import asynccontextmanager

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mcp_secure_params.transport import dialing
from mcp_secure_params.transport.framing import TooLarge
from mcp_secure_params.transport.http_pool import Endpoint
from mcp_secure_params.transport.messages import ConnectionLost, TransportError

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\n\r\n"
# A name that no resolver knows, so it can be reached only through the test's own proxy.
FAR = "upstream.invalid"


@asynccontextmanager
async def serving(response, *, step=10**7, close=False, tls=None):
    """Yield the port, and the heads of the requests on each connection."""
    connections = []

    async def serve(reader, writer):
        connections.append(heads := [])
        try:
            while not (close and heads):
                heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
                for start in range(0, len(response), step):
                    writer.write(response[start : start + step])
                    await asyncio.sleep(0)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)
    yield server.sockets[0].getsockname()[1], connections
    server.close()


async def get(url, limit=10**7, **headers):
    return await fetch(Endpoint(url), limit, **headers)


async def fetch(endpoint, limit=10**7, **headers):
    response = await endpoint.fetch("GET", headers)
    try:
        return await response.body(limit)
    finally:
        response.release()


@pytest.mark.parametrize("step", [1, 1000])
@pytest.mark.parametrize(
    "response", [OK, CHUNKED, b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK], ids=["sized", "chunked", "103"]
)
async def test_a_body_reads_the_same_however_it_arrives_and_the_connection_is_kept(response, step):
    async with serving(response, step=step) as (port, connections):
        endpoint = Endpoint(f"http://127.0.0.1:{port}/")
        assert [await fetch(endpoint) for _ in range(3)] == [b"hi"] * 3
    assert len(connections) == 1


async def test_a_body_may_end_with_its_connection():
    async with serving(b"HTTP/1.0 200 OK\r\n\r\n" + b"x" * 3_000_000, close=True) as (port, _):
        assert [len(await get(f"http://127.0.0.1:{port}/")) for _ in range(2)] == [3_000_000] * 2


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (b"", "was closed"),
        (OK[:-1], "was closed"),
        (CHUNKED[:-5], "was closed"),
        (b"SSH-2.0\r\n", "not valid HTTP"),
        (b"HTTP/1.1 200 OK\r\nA: " + b"x" * 10**6, "past the limit"),
    ],
    ids=["nothing", "short", "unfinished", "not-http", "headers"],
)
async def test_a_broken_response_is_an_error_and_the_request_is_not_sent_again(response, cause):
    async with serving(response, close=True) as (port, connections):
        with pytest.raises(TransportError, match=cause):
            await get(f"http://127.0.0.1:{port}/")
    assert [len(heads) for heads in connections] == [1]


async def test_a_response_that_nobody_asked_for_is_not_given_to_the_next_caller():
    async with serving(OK + OK.replace(b"hi", b"no")) as (port, _):
        endpoint = Endpoint(f"http://127.0.0.1:{port}/")
        assert [await fetch(endpoint) for _ in range(2)] == [b"hi"] * 2


@pytest.mark.parametrize("response", [OK, CHUNKED])
async def test_a_body_past_the_limit_is_refused(response):
    async with serving(response) as (port, _):
        assert await get(f"http://127.0.0.1:{port}/", 2) == b"hi"
        with pytest.raises(TooLarge):
            await get(f"http://127.0.0.1:{port}/", 1)


async def test_text_stays_in_its_place_in_a_request():
    async with serving(OK) as (port, connections):
        await get(f"http://me:p%40ss@127.0.0.1:{port}/a b/é?k=%2F#fragment")
        with pytest.raises(TransportError, match="one line"):
            await get(f"http://127.0.0.1:{port}/", a="1\r\nb: 2")
    ((head,),) = connections
    assert head.startswith("GET /a%20b/%C3%A9?k=%2F HTTP/1.1\r\n") and "authorization: Basic bWU6cEBzcw==\r\n" in head


@pytest.fixture
def certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - datetime.timedelta(1), now + datetime.timedelta(1)
    )
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.DNSName(FAR)]), False)
    pem, plain = serialization.Encoding.PEM, (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := tmp_path / "tls.pem").write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem) + key.private_bytes(pem, *plain)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    dialing._tls.cache_clear()
    yield path, context
    dialing._tls.cache_clear()


async def test_a_certificate_must_be_trusted_and_name_the_host(certificate, monkeypatch):
    path, context = certificate
    async with serving(OK, tls=context) as (port, _):
        with pytest.raises(ConnectionLost, match="certificate is not trusted"):
            await get(f"https://localhost:{port}/")
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
        dialing._tls.cache_clear()
        assert await get(f"https://localhost:{port}/") == b"hi"
        with pytest.raises(ConnectionLost, match="certificate is not trusted"):
            await get(f"https://127.0.0.1:{port}/")


async def test_http_goes_by_way_of_the_environments_proxy_except_to_loopback(monkeypatch):
    async with serving(OK) as (proxy, proxied), serving(OK) as (port, direct):
        monkeypatch.setenv("http_proxy", f"http://me:pw@127.0.0.1:{proxy}")
        assert await get(f"http://{FAR}/mcp") == await get(f"http://127.0.0.1:{port}/mcp") == b"hi"
    assert proxied[0][0].startswith(f"GET http://{FAR}/mcp ") and "proxy-authorization: Basic" in proxied[0][0]
    assert len(proxied[0]) == 1 and "proxy-authorization" not in direct[0][0]


async def test_https_is_tunnelled_through_the_environments_proxy(certificate, monkeypatch):
    path, context = certificate
    seen = []

    async def tunnel(reader, writer):
        seen.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await writer.start_tls(context)
        seen.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(OK)
        writer.close()

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("https_proxy", f"me:pw@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
        assert await get(f"https://{FAR}/mcp") == b"hi"
    assert seen[0].startswith(f"CONNECT {FAR}:443 ".encode()) and b"proxy-authorization" in seen[0]
    assert seen[1].startswith(b"GET /mcp ") and b"proxy-authorization" not in seen[1]


async def test_the_trusted_certificates_are_read_once(certificate, monkeypatch):
    path, context = certificate
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    async with serving(OK, tls=context) as (port, connections):
        await get(f"https://localhost:{port}/")
        monkeypatch.setattr(ssl.SSLContext, "set_default_verify_paths", lambda _: pytest.fail("read again"))
        assert await get(f"https://localhost:{port}/") == b"hi" and len(connections) == 2
