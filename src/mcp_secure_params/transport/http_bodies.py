"""Reads a server's response as plain UTF-8, whatever compression and charset it came in, within the memory budget."""

import asyncio
import codecs
import re
import zlib
from collections.abc import AsyncIterator

from mcp_secure_params.transport.framing import BYTE_ORDER_MARK, TooLarge
from mcp_secure_params.transport.http_pool import Response
from mcp_secure_params.transport.memory import UNCOUNTED_BYTES, Hold
from mcp_secure_params.transport.messages import TransportError

# A compressed body may grow a thousandfold, so it is expanded by this much at a time.
INFLATED_BYTES = 256 * 1024

_CHARSET = re.compile(r'charset\s*=\s*"?([\w.:-]+)', re.IGNORECASE)
_GZIP_OR_ZLIB, _RAW_DEFLATE = zlib.MAX_WBITS | 32, -zlib.MAX_WBITS


async def json_body(response: Response, max_bytes: int, hold: Hold) -> bytes:
    """The whole body, which is UTF-8 whatever its header says (RFC 8259, section 11). Raises TooLarge or OverBudget."""
    is_small = response.complete and response.unread <= UNCOUNTED_BYTES and response.unread <= max_bytes
    if is_small and "content-encoding" not in response.headers:
        return response.take().removeprefix(BYTE_ORDER_MARK)
    if int(response.headers.get("content-length", 0)) > max_bytes:
        raise TooLarge
    chunks, size = [], 0
    async for chunk in _plain_chunks(response):
        size += len(chunk)
        if size > max_bytes:
            raise TooLarge
        if size > UNCOUNTED_BYTES:
            hold.grow(len(chunk))
        chunks.append(chunk)
    return b"".join(chunks).removeprefix(BYTE_ORDER_MARK)


def event_chunks(response: Response) -> AsyncIterator[bytes]:
    """An event stream in UTF-8. The SDK's client honours a charset here, although the standard has only the one."""
    chunks, kind = _plain_chunks(response), response.headers["content-type"]
    charset = _CHARSET.search(kind) if ";" in kind else None
    if charset is None or charset[1].lower() == "utf-8":
        return chunks
    try:
        b" ".decode(charset[1], "replace")  # which refuses codecs that are not for text
    except (LookupError, ValueError):
        return chunks
    return _as_utf8(chunks, codecs.getincrementaldecoder(charset[1])("replace"))


def _plain_chunks(response: Response) -> AsyncIterator[bytes]:
    # We ask for no compression, but some gateways apply it anyway. Like the SDK, we pass over a name that is unknown.
    coding = response.headers.get("content-encoding", "").lower()
    if coding in ("br", "zstd"):
        raise TransportError(f"compressed its reply with {coding}, although it was asked not to", response.status)
    chunks = _Chunks(response)
    return _inflated(chunks) if coding in ("gzip", "x-gzip", "deflate") else chunks


class _Chunks:
    """The body as it arrives. An async generator that is left early would cost a task to close, on every call."""

    def __init__(self, response: Response) -> None:
        self._response = response

    def __aiter__(self) -> "_Chunks":
        return self

    async def __anext__(self) -> bytes:
        if chunk := self._response.take() or await self._response.read():
            return chunk
        raise StopAsyncIteration


async def _inflated(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = None
    async for chunk in chunks:
        # "deflate" means zlib's format, and some servers send the bare stream. The first byte tells.
        has_header = chunk[0] == 0x1F or chunk[0] & 0x0F == zlib.DEFLATED
        inflater = inflater or zlib.decompressobj(_GZIP_OR_ZLIB if has_header else _RAW_DEFLATE)
        try:
            while not inflater.eof and (plain := inflater.decompress(chunk, INFLATED_BYTES)):
                yield plain
                chunk = inflater.unconsumed_tail
                await asyncio.sleep(0)
        except zlib.error:
            raise TransportError("sent a reply whose compression is damaged") from None


async def _as_utf8(chunks: AsyncIterator[bytes], decoder: codecs.IncrementalDecoder) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        try:
            yield decoder.decode(chunk).encode()
        except UnicodeError:
            raise TransportError("sent a reply that is not in the charset that it names") from None
