"""Prometheus metrics of tool calls. No label holds a caller, a value, or a name that a client made up."""

import os

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

from mcp_secure_params.proxy.calls import CallRecord
from mcp_secure_params.proxy.service import METRICS_VARIABLE

# Each tool costs some twenty series, and a server may rename its tools without end.
MAX_TOOLS = 500
OTHER_TOOLS = "(other)"
# From a local lookup to the default limit on a call.
BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 600)

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Metrics:
    """An `Observer`. Workers that share PROMETHEUS_MULTIPROC_DIR each render the sum of them all."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._calls = Counter(
            "mcp_proxy_calls",
            "Tool calls that ended.",
            ["server", "tool", "decision", "outcome", "reason"],
            registry=registry,
        )
        self._overrides = Counter(
            "mcp_proxy_overrides",
            "Calls in which the model set a secure parameter.",
            ["server", "tool"],
            registry=registry,
        )
        self._seconds = Histogram(
            "mcp_proxy_call_seconds",
            "How long allowed calls took.",
            ["server", "tool"],
            buckets=BUCKETS,
            registry=registry,
        )
        self._in_flight = Gauge(
            "mcp_proxy_calls_in_flight", "Tool calls under way.", multiprocess_mode="livesum", registry=registry
        )
        self._refused_tokens = Counter(
            "mcp_proxy_refused_tokens", "Requests whose credentials did not let them in.", ["cause"], registry=registry
        )
        self._begun: set[int] = set()
        self._tools: set[tuple[str, str]] = set()
        # `labels` costs more than the counting does.
        self._series: dict[tuple[str, ...], tuple[Counter, Histogram | None]] = {}

    def begin(self, call: CallRecord) -> None:
        self._begun.add(id(call))
        self._in_flight.set(len(self._begun))

    def end(self, call: CallRecord, seconds: float) -> None:
        self._begun.discard(id(call))
        self._in_flight.set(len(self._begun))
        tool = self._tool_label(call)
        labels = (call.server, tool, call.decision, call.outcome, call.reason or call.would_refuse or "")
        if labels not in self._series:
            timed = self._seconds.labels(call.server, tool) if call.forwarded else None
            self._series[labels] = self._calls.labels(*labels), timed
        count, duration = self._series[labels]
        count.inc()
        if duration is not None:
            duration.observe(seconds)
        if call.overridden:
            self._overrides.labels(call.server, tool).inc()

    def count_refused_token(self, cause: str) -> None:
        self._refused_tokens.labels(cause).inc()

    def render(self) -> tuple[bytes, str]:
        """The body of /metrics, and its content type."""
        registry = self._registry
        if directory := os.environ.get(METRICS_VARIABLE):
            registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(registry, directory)  # type: ignore[no-untyped-call]
        return generate_latest(registry), _CONTENT_TYPE

    def _tool_label(self, call: CallRecord) -> str:
        if call.tool is None:
            return ""
        if (call.server, call.tool) not in self._tools:
            if len(self._tools) >= MAX_TOOLS or not call.tool.isprintable():
                return OTHER_TOOLS
            self._tools.add((call.server, call.tool))
        return call.tool
