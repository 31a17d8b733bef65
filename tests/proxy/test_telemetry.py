import os
import subprocess
import sys
import time

import pytest

from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.proxy.calls import CallRecord
from mcp_secure_params.proxy.observers.metrics import MAX_TOOLS, Metrics
from mcp_secure_params.proxy.observers.tracing import Tracing
from tests.support.collector import collecting, total

MARKER = "marker-7f3a9c"
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"
REFUSED = {"forwarded": False, "outcome": "error", "reason": "collision", "overridden": ("tenant",)}


def observe(observer, meta=None, headers=None, *, begin=True, **fields):
    params = {"name": MARKER, "arguments": {"q": MARKER}, "_meta": meta}
    fields = {"tool": "query", "forwarded": True, "outcome": "ok", "values": {"tenant": MARKER}} | fields
    call = CallRecord("orders", Caller(MARKER), params, headers, time.time(), **fields)
    if begin:
        observer.begin(call)
    observer.end(call, 0.02)
    return call


@pytest.fixture
def collector(monkeypatch):
    with collecting() as collector:
        for name, value in collector.env.items():
            monkeypatch.setenv(name, value)
        yield collector


def test_metrics_count_calls_overrides_and_time_and_hold_nothing_of_the_caller():
    metrics = Metrics()
    observe(metrics)
    observe(metrics)
    observe(metrics, begin=False, **REFUSED)
    body, content_type = metrics.render()
    assert content_type.startswith("text/plain; version=0.0.4") and MARKER.encode() not in body
    assert total(body, "mcp_proxy_calls_total", server="orders", tool="query", decision="allowed", outcome="ok") == 2
    assert total(body, "mcp_proxy_calls_total", decision="refused", reason="collision") == 1
    assert total(body, "mcp_proxy_overrides_total", tool="query") == 1
    assert [total(body, "mcp_proxy_call_seconds_bucket", le=edge) for edge in ("0.005", "0.025")] == [0, 2]
    assert total(body, "mcp_proxy_calls_in_flight") == 0


def test_metrics_tell_apart_the_calls_that_were_only_observed():
    metrics = Metrics()
    observe(metrics, would_refuse="out_of_bounds")
    assert total(metrics.render()[0], "mcp_proxy_calls_total", decision="would_refuse", reason="out_of_bounds") == 1


def test_a_server_that_renames_its_tools_does_not_grow_the_metrics_for_ever():
    metrics = Metrics()
    for name in ["\ud800", *(f"tool-{n}" for n in range(MAX_TOOLS + 50))]:
        observe(metrics, tool=name)
    assert total(metrics.render()[0], "mcp_proxy_calls_total", tool="(other)") == 51


def test_workers_report_the_sum_of_them_all(tmp_path):
    worker = """if True:
        from mcp_secure_params.proxy.calls import CallRecord
        from mcp_secure_params.policy.caller import ANONYMOUS
        from mcp_secure_params.proxy.observers.metrics import Metrics
        metrics, calls = Metrics(), [CallRecord("orders", ANONYMOUS, {}, None, 0) for _ in range(3)]
        for call in calls:
            metrics.begin(call)
        metrics.end(calls[0], 1)
        print(metrics.render()[0].decode())
    """
    env = os.environ | {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}
    _, second = (subprocess.check_output([sys.executable, "-c", worker], env=env) for _ in range(2))
    assert (total(second, "mcp_proxy_calls_total"), total(second, "mcp_proxy_calls_in_flight")) == (2, 4)


@pytest.mark.parametrize(
    ("meta", "headers"),
    [
        ({"traceparent": TRACEPARENT, "tracestate": "a=b"}, {"traceparent": f"00-{'1' * 32}-{PARENT}-01"}),
        (None, {"traceparent": TRACEPARENT, "tracestate": "a=b"}),
        ({"traceparent": "nonsense"}, {"traceparent": TRACEPARENT, "tracestate": "a=b"}),
    ],
)
def test_a_span_continues_the_callers_trace_and_is_the_parent_of_the_upstreams(collector, meta, headers):
    tracing = Tracing()
    call = observe(tracing, meta, headers)
    tracing.close()
    (span,) = collector.spans
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == ("tools/call query", TRACE, PARENT)
    assert call.trace == {"traceparent": f"00-{TRACE}-{span.span_id.hex()}-01", "tracestate": "a=b"}
    assert MARKER not in str(collector.batches)


@pytest.mark.parametrize("meta", [None, "text", {"traceparent": 1}, {"traceparent": [TRACEPARENT], "tracestate": {}}])
def test_without_a_legible_parent_a_new_trace_begins(collector, meta):
    tracing = Tracing()
    observe(tracing, meta)
    tracing.close()
    assert [span.parent_span_id for span in collector.spans] == [b""]


def test_a_trace_that_the_caller_does_not_sample_is_passed_on_and_not_exported(collector):
    tracing = Tracing()
    call = observe(tracing, {"traceparent": f"00-{TRACE}-{PARENT}-00"})
    tracing.close()
    assert not collector.spans and call.trace["traceparent"].startswith(f"00-{TRACE}-")


def test_a_refused_call_has_a_failed_span_even_if_it_never_began(collector):
    tracing = Tracing()
    observe(tracing, begin=False, error_code=-32602, request_id="\ud800" + "x" * 999, **REFUSED)
    tracing.close()
    (span,) = collector.spans
    attributes = {each.key: each.value.string_value for each in span.attributes}
    assert span.status.code == span.status.STATUS_CODE_ERROR
    assert attributes["error.type"] == attributes["rpc.response.status_code"] == "-32602"
    assert (attributes["mcp_proxy.reason"], attributes["mcp_proxy.decision"]) == ("collision", "refused")
    assert attributes["jsonrpc.request.id"] == "?" + "x" * 127


@pytest.mark.parametrize(("variable", "name"), [("", "mcp-secure-params"), ("gateway", "gateway")])
def test_the_standard_variable_names_the_service(collector, monkeypatch, variable, name):
    monkeypatch.setenv("OTEL_SERVICE_NAME", variable)
    tracing = Tracing()
    observe(tracing)
    tracing.close()
    assert {a.key: a.value.string_value for a in collector.batches[0].resource.attributes}["service.name"] == name


def test_the_console_exporter_stays_off_stdout(monkeypatch, capsys):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    tracing = Tracing()
    observe(tracing)
    tracing.close()
    printed = capsys.readouterr()
    assert not printed.out and "tools/call query" in printed.err


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_TRACES_EXPORTER", "zipkin"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]
)
def test_an_exporter_that_we_lack_stops_the_start(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(SettingsError, match=f"{name} must be"):
        Tracing()


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(SettingsError, match=r'pip install "\.\[otel\]"'):
        Tracing()
