"""An OpenTelemetry span for each tool call, by the semantic conventions for MCP.

It has names and outcomes, and never a value, an error's text or a session's id.
"""

import os
import sys
from typing import TYPE_CHECKING

from opentelemetry.context import Context
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.proxy.calls import CallRecord

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SpanExporter

SERVICE = "mcp-secure-params"
# W3C Trace Context asks that this much of a tracestate be passed on.
MAX_CONTEXT_LENGTH = 512
# A request's id is the client's own text, and spans wait in memory. This is room for three UUIDs.
MAX_ID_LENGTH = 128

_FAILURES = ("error", "tool_error")
_PROPAGATOR = TraceContextTextMapPropagator()


class Tracing:
    """An `Observer`, configured by the standard OTEL_* variables."""

    def __init__(self) -> None:
        try:
            self._provider = _provider()
        except ImportError:
            raise SettingsError('tracing needs the otel extra; in a clone, run: pip install ".[otel]"') from None
        except ValueError as error:
            raise SettingsError(f"cannot start tracing; check the OTEL_* variables: {error}") from None
        self._tracer = self._provider.get_tracer(SERVICE)

    def begin(self, call: CallRecord) -> None:
        attributes = {
            "mcp.method.name": "tools/call",
            "gen_ai.operation.name": "execute_tool",
            "network.transport": "pipe" if call.headers is None else "tcp",
            "mcp_proxy.server": call.server,
        }
        call.span = self._tracer.start_span(
            "tools/call", _parent(call), SpanKind.SERVER, attributes, start_time=int(call.started * 1e9)
        )
        call.trace = {}
        _PROPAGATOR.inject(call.trace, set_span_in_context(call.span))

    def end(self, call: CallRecord, seconds: float) -> None:
        if call.span is None:  # another observer refused the call first
            self.begin(call)
        span = call.span
        if span.is_recording():
            span.set_attributes(_final_attributes(call))
            if call.tool is not None:
                span.update_name(f"tools/call {call.tool}")
            if call.outcome in _FAILURES:
                span.set_status(StatusCode.ERROR)
        span.end()

    def close(self) -> None:
        """Export the spans that are still waiting."""
        self._provider.shutdown()


def _final_attributes(call: CallRecord) -> dict[str, str | tuple[str, ...]]:
    code = None if call.error_code is None else str(call.error_code)
    # Half of a surrogate pair would make the exporter drop the whole batch.
    id = None if call.request_id is None else str(call.request_id)[:MAX_ID_LENGTH].encode(errors="replace").decode()
    attributes = {
        "jsonrpc.request.id": id,
        "mcp.protocol.version": call.protocol_version,
        "network.protocol.name": None if call.headers is None else "http",
        "gen_ai.tool.name": call.tool,
        "rpc.response.status_code": code,
        "error.type": (code or call.outcome) if call.outcome in _FAILURES else None,
        "mcp_proxy.decision": call.decision,
        "mcp_proxy.outcome": call.outcome,
        "mcp_proxy.reason": call.reason or call.would_refuse,
        "mcp_proxy.overridden": call.overridden,
    }
    return {name: value for name, value in attributes.items() if value}


def _parent(call: CallRecord) -> Context:
    # `_meta` is about this very call, while a header may be about a connection that a gateway made.
    for carrier in (call.params.get("_meta"), call.headers):
        if isinstance(carrier, dict) and "traceparent" in carrier:
            fields = {name: carrier.get(name) for name in _PROPAGATOR.fields}
            legible = {k: v for k, v in fields.items() if isinstance(v, str) and len(v) <= MAX_CONTEXT_LENGTH}
            if context := _PROPAGATOR.extract(legible, Context()):
                return context
    return Context()


def _provider() -> "TracerProvider":
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": SERVICE}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    for name in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower().replace(",", " ").split():
        if name != "none":
            provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
    return provider


def _exporter(name: str) -> "SpanExporter":
    if name == "console":
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter

        return ConsoleSpanExporter(out=sys.stderr)  # stdout may be carrying the protocol
    if name != "otlp":
        raise SettingsError("OTEL_TRACES_EXPORTER must be otlp, console or none")
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol and protocol != "http/protobuf":
        raise SettingsError("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf; collectors take that on port 4318")
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter()
