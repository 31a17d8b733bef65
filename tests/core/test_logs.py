import logging
import pickle

import pytest
from pydantic import TypeAdapter, ValidationError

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
