"""Keeps secure values out of log records, whoever writes them and whichever handler gets them."""

import asyncio
import functools
import logging
import traceback
from contextvars import ContextVar
from typing import Any

from mcp_secure_params.core.logged_objects import masked_object
from mcp_secure_params.core.masking import Masker

# These log whole messages, from tasks of their own and before anyone knows which parts are secure.
_WIRE_LOGGERS = frozenset(
    {
        "mcp.client.sse",
        "mcp.client.stdio",
        "mcp.client.streamable_http",
        "mcp.server.sse",
        "mcp.server.streamable_http",
        "mcp.shared.jsonrpc_dispatcher",
        "sse_starlette.sse",
    }
)

_masker: ContextVar[Masker | None] = ContextVar("masker", default=None)
_open_blocks: dict["masked_logs", Masker] = {}


class masked_logs:
    """Within this block, and in tasks that it starts, records are masked. `protect_logs` must have been called."""

    __slots__ = ("_masker", "_token")

    def __init__(self, masker: Masker) -> None:
        self._masker = masker

    def __enter__(self) -> None:
        self._token = _masker.set(self._masker)
        _open_blocks[self] = self._masker

    def __exit__(self, *exc_info: object) -> None:
        del _open_blocks[self]
        _masker.reset(self._token)


@functools.cache
def protect_logs() -> None:
    """Make `masked_logs` work, and the SDK's transports log a message's method and id in place of its body."""
    make_record = logging.getLogRecordFactory()

    # A filter would see only the records of one logger or one handler; the factory sees them all.
    def make_safe_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if record.name in _WIRE_LOGGERS:
            _withhold_messages(record)
        if (masker := _current_masker()) is not None:
            _mask(record, masker)
            record.__dict__ = _MaskedExtras(record.__dict__)
        return record

    logging.setLogRecordFactory(make_safe_record)


def _current_masker() -> Masker | None:
    if (masker := _masker.get()) is not None or not _open_blocks:
        return masker
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        # A thread that a tool starts has no context, so it may be working for any call in progress.
        return Masker.of_secrets(_open_blocks.copy().values())
    return None


class _MaskedExtras(dict[str, Any]):
    """A record's attributes. A logger adds its `extra=` to them after the factory has returned."""

    def __setitem__(self, key: str, value: Any) -> None:
        masker = _current_masker()
        super().__setitem__(key, masked_object(value, masker) if masker else value)


def _withhold_messages(record: logging.LogRecord) -> None:
    if isinstance(record.args, tuple):
        record.args = tuple(map(_outline, record.args))
    if record.exc_info and isinstance(error := record.exc_info[1], ValueError):
        record.exc_info, record.exc_text = None, _outline(error)


def _outline(logged: Any) -> Any:
    if isinstance(logged, bytes | bytearray):
        return f"<{len(logged)} bytes>"
    if isinstance(logged, ValueError):
        return f"<{type(logged).__name__}>"  # a parser's error quotes its input
    if hasattr(logged, "jsonrpc"):
        return f"<{getattr(logged, 'method', 'response')}, id {getattr(logged, 'id', None)!r}>"
    return logged


def _mask(record: logging.LogRecord, masker: Masker) -> None:
    _mask_message(record, masker)
    if record.exc_info:
        printed = "".join(traceback.format_exception(*record.exc_info)).rstrip()
        # Within a call always as text: handlers that get the exception itself may also print its frames' variables.
        if (masked := masker.text(printed)) != printed or _masker.get() is not None:
            record.exc_info, record.exc_text = None, masked
    if record.stack_info:
        record.stack_info = masker.text(record.stack_info)


def _mask_message(record: logging.LogRecord, masker: Masker) -> None:
    """Mask the message and its arguments apart, since some formatters read them and not the text that they make."""
    text, had_args = _text_of(record), bool(record.args)
    record.msg, record.args = masked_object(record.msg, masker), masked_object(record.args, masker)
    if text is None:
        # logging would report the mistake on stderr, with the arguments.
        record.msg, record.args = f"{record.msg} (its arguments do not fit this format)", ()
    elif had_args and _text_of(record) != (masked := masker.text(text)):
        record.msg, record.args = masked, ()  # the format joins, cuts or converts a value


def _text_of(record: logging.LogRecord) -> str | None:
    try:
        return record.getMessage()
    except Exception:
        return None
