import logging
import pickle
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, TypeAdapter, ValidationError

from mcp_secure_params.core.logs import masked_logs, protect_logs
from mcp_secure_params.core.masking import Masker

log = logging.getLogger("anyone")


@pytest.fixture(autouse=True)
def everything(caplog):
    protect_logs()
    caplog.set_level(logging.DEBUG)


def test_records_are_masked_inside_the_block_only(caplog):
    with masked_logs(Masker(others=["acme-corp"])):
        log.debug("for %s", "acme-corp")
    log.debug("for %s", "acme-corp")
    assert caplog.messages == ["for ***", "for acme-corp"]


def test_extra_fields_are_masked_and_the_record_still_pickles(caplog):
    with masked_logs(Masker(others=["acme-corp", 4711])):
        log.info("hello", extra={"tenant": "acme-corp", "ids": {"shard": 4711}, "attempt": 2})
    record = pickle.loads(pickle.dumps(caplog.records[0]))
    assert (record.tenant, record.ids, record.attempt) == ("***", {"shard": "***"}, 2)


def test_a_traceback_becomes_masked_text(caplog):
    with masked_logs(Masker(others=["acme-corp"])):
        log.error("failed", exc_info=KeyError("acme-corp"))
    assert caplog.records[0].exc_info is None
    assert "KeyError: '***'" in caplog.text


def test_a_format_that_does_not_fit_its_arguments_prints_none_of_them(caplog, capsys):
    with masked_logs(Masker(others=["acme-corp"])):
        log.info("%d rows", "acme-corp")
    assert "%d rows" in caplog.text and "acme" not in caplog.text + capsys.readouterr().err


def test_the_ends_of_a_long_value_that_pydantic_shortened_are_masked(caplog):
    token = "HEAD" + "x" * 100 + "TAIL"
    with pytest.raises(ValidationError, match="HEAD") as raised, masked_logs(Masker([token])):
        try:
            TypeAdapter(int).validate_python(token)
        except ValidationError:
            log.exception("failed")
            raise
    assert "input_value=***" in caplog.text and "TAIL" in str(raised.value)
    assert "HEADx" not in caplog.text and "xTAIL" not in caplog.text


def test_a_transport_logs_neither_a_body_nor_a_parsers_quote_of_it(caplog):
    transport = logging.getLogger("mcp.server.sse")
    transport.debug("Received JSON: %s", b'{"secureArguments": "acme"}')
    transport.error("Failed to parse", exc_info=ValueError("acme"))
    assert "<27 bytes>" in caplog.text and "<ValueError>" in caplog.text and "acme" not in caplog.text


KEY = "sk-live-4f9d2c71"
Pair = namedtuple("Pair", "user key")


@dataclass(frozen=True, slots=True)
class Login:
    key: str


class Account(BaseModel):
    login: Login


class Opaque:
    def __init__(self, key):
        self._key = key

    def __repr__(self):
        return f"Opaque({self._key})"


def logged_extra(caplog, value):
    with masked_logs(Masker([KEY])):
        log.info("hello", extra={"x": value})
    return caplog.records[-1].x


@pytest.mark.parametrize(
    "make",
    [
        Login,
        lambda key: Account(login=Login(key)),
        lambda key: Pair("ann", key),
        lambda key: {key},
        lambda key: {1: (key.encode(), None)},
        lambda key: SimpleNamespace(keys=[key]),
    ],
)
def test_an_extra_object_is_masked_in_a_copy_of_its_own_type(caplog, make):
    original, clean = make(KEY), make("clean")
    masked = logged_extra(caplog, original)
    assert masked == make("***") and type(masked) is type(original) and original == make(KEY)
    assert logged_extra(caplog, clean) is clean


def test_what_cannot_be_copied_without_its_secret_becomes_masked_text(caplog):
    looped = [KEY]
    looped.append(looped)
    caused = ValueError("failed")
    caused.__cause__ = KeyError(KEY)
    assert logged_extra(caplog, Opaque(KEY)) == "Opaque(***)"
    assert KEY not in repr(logged_extra(caplog, looped))
    assert "KeyError: '***'" in logged_extra(caplog, caused)
    assert logged_extra(caplog, ValueError(KEY)).args == ("***",)


def test_a_records_message_and_arguments_keep_their_shape(caplog):
    with masked_logs(Masker([KEY])):
        log.info({"event": "login", "key": KEY})
        log.info("%s took %d ms", KEY, 5)
        log.info("%(user)s", {"user": "ann", "key": KEY})
        log.info("%s%s", KEY[:5], KEY[5:])
    assert [(record.msg, record.args) for record in caplog.records] == [
        ({"event": "login", "key": "***"}, ()),
        ("%s took %d ms", ("***", 5)),
        ("%(user)s", {"user": "ann", "key": "***"}),
        ("***", ()),
    ]


def test_a_thread_without_the_calls_context_logs_no_secret_and_all_else(caplog):
    with masked_logs(Masker([KEY], ["acme"])), ThreadPoolExecutor(1) as pool:
        pool.submit(log.error, "%s of acme", KEY, exc_info=KeyError("other")).result()
    assert caplog.messages == ["*** of acme"] and caplog.records[0].exc_info
