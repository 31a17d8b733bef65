"""An OpenTelemetry span for each tool call. It has names and outcomes, and never a value or an error's text."""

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
            decision = "allowed" if call.forwarded else "refused"
            span.set_attributes({"mcp_proxy.decision": decision, "mcp_proxy.outcome": call.outcome})
            if call.tool is not None:
                span.update_name(f"tools/call {call.tool}")
                span.set_attribute("gen_ai.tool.name", call.tool)
            if call.overridden:
                span.set_attribute("mcp_proxy.overridden", call.overridden)
            if call.outcome in ("error", "tool_error"):
                span.set_attribute("error.type", str(call.reason or call.outcome))
                span.set_status(StatusCode.ERROR)
        span.end()

    def close(self) -> None:
        """Export the spans that are still waiting."""
        self._provider.shutdown()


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
