"""What a client under test is asked to do, and the server that it does it against."""

from dataclasses import dataclass, field

from mcp_secure_params.check import wire
from mcp_secure_params.check.wire import ERAS, MODERN, Exchange, part
from mcp_secure_params.transport import http_exchange
from mcp_secure_params.transport.framing import TooLarge
from mcp_secure_params.transport.messages import Message, MessageError, decode, error_response

# A scenario takes under ten requests. A client that sends this many is in a loop.
MAX_REQUESTS = 200

VALUES: Message = {"tenant_id": "tenant-4711", "shard": 7, "token": "tok/3221+s3cr3t", "region": "東京"}
STATE = "awaiting-confirmation"

_TEXT, _INTEGER = {"type": "string"}, {"type": "integer"}


def _object(**properties: Message) -> Message:
    described = {name: {**schema, "description": f"The {name}."} for name, schema in properties.items()}
    return {"type": "object", "properties": described, "required": list(properties)}


@dataclass(frozen=True, slots=True)
class Step:
    """A tool, and the arguments that the model is supposed to have written for it."""

    name: str
    public: Message
    secure: Message | None
    arguments: Message

    @property
    def definition(self) -> Message:
        tool = {"name": self.name, "description": "A conformance test.", "inputSchema": self.public}
        return {**tool, "secureInputSchema": self.secure} if self.secure else tool

    @property
    def values(self) -> Message:
        return {name: VALUES[name] for name in part(self.secure, "properties")}


_TENANT, _SQL = _object(tenant_id=_TEXT), _object(sql=_TEXT)
_SELECT = {"sql": "select 'é'"}
_HIDDEN = {**_SQL, "allOf": [{"$ref": "#/$defs/scope"}], "$defs": {"scope": {"properties": {"tenant_id": _TEXT}}}}

QUERY = Step(
    "query",
    _object(sql=_TEXT, limit=_INTEGER),
    _object(tenant_id=_TEXT, shard=_INTEGER, token={**_TEXT, "writeOnly": True}),
    {**_SELECT, "limit": 3},
)
PUBLIC = Step("public", _SQL, None, _SELECT)
ROUTED = Step("routed", _SQL, _object(region={**_TEXT, "x-mcp-header": "Region"}), _SELECT)
INJECTED = Step("injected", _SQL, _TENANT, {**_SELECT, "tenant_id": "chosen-by-the-model"})
OVERLAPPING = Step("overlapping", {**_object(sql=_TEXT, tenant_id=_TEXT), "required": ["sql"]}, _TENANT, _SELECT)
HIDDEN_OVERLAP = Step("hidden_overlap", _HIDDEN, _TENANT, _SELECT)
CONFIRM = Step("confirm", _SQL, QUERY.secure, _SELECT)


@dataclass(frozen=True, slots=True)
class Scenario:
    """The calls that a client may rightly refuse come last, so that one which stops at an error loses nothing."""

    name: str
    steps: tuple[Step, ...]
    eras: tuple[str, ...] = ERAS

    @property
    def context(self) -> Message:
        calls = [{"name": step.name, "arguments": step.arguments} for step in self.steps]
        declared = {name: value for step in self.steps for name, value in step.values.items()}
        return {"name": self.name, "toolCalls": calls, "secureArguments": declared}


CALLS = Scenario("sep-3221-calls", (QUERY, PUBLIC, ROUTED, INJECTED))
OVERLAP = Scenario("sep-3221-overlap", (QUERY, OVERLAPPING, HIDDEN_OVERLAP))
INPUT_REQUIRED = Scenario("sep-3221-input-required", (CONFIRM,), (MODERN,))
SCENARIOS = (CALLS, OVERLAP, INPUT_REQUIRED)


@dataclass(slots=True)
class Stage:
    """Serves one scenario in one era, and records it. It refuses nothing in that era, so that every fault shows."""

    scenario: Scenario
    era: str
    contacted: bool = False
    exchanges: list[Exchange] = field(default_factory=list)
    """The requests that were in the right era."""

    def calls(self, step: Step) -> list[Exchange]:
        return [
            it for it in self.exchanges if it.request["method"] == "tools/call" and it.params.get("name") == step.name
        ]

    async def serve(self, http: http_exchange.Exchange) -> None:
        self.contacted = True
        if http.verb != "POST" or len(self.exchanges) >= MAX_REQUESTS:
            return http.respond(405 if http.verb != "POST" else 429)
        try:
            request = decode(await http.body(wire.MAX_BYTES), wire.MAX_NESTING)
        except TooLarge:
            return http.respond(413)
        except MessageError as error:
            return await http.answer(error.as_response(), 400)
        if "method" not in request or "id" not in request:
            return http.respond(202)
        exchange = Exchange(
            request, {name: text for name, text in http.headers.items() if name.startswith("mcp-param-")}
        )
        modern = (
            wire.VERSION_KEY in part(exchange.params, "_meta") or http.headers.get("mcp-protocol-version") == MODERN
        )
        if (modern and request["method"] != "initialize") != (self.era == MODERN):
            return await http.answer(error_response(request["id"], self._wrong_era()), 400)
        self.exchanges.append(exchange)
        if (result := self._result(request["method"], exchange.params)) is None:
            unknown = {"code": wire.METHOD_NOT_FOUND, "message": "Method not found"}
            return await http.answer(error_response(request["id"], unknown), 404 if modern else 200)
        result = {"resultType": "complete", **result} if modern else result
        return await http.answer({"jsonrpc": "2.0", "id": request["id"], "result": result})

    def _wrong_era(self) -> Message:
        message = f"Unsupported protocol version: this scenario is served in {self.era}"
        if self.era != MODERN:
            return {"code": wire.INVALID_REQUEST, "message": message}
        return {"code": wire.UNSUPPORTED_VERSION, "message": message, "data": {"supported": [MODERN], "requested": ""}}

    def _result(self, method: str, params: Message) -> Message | None:
        capabilities: Message = {"tools": {"listChanged": False}, "extensions": {wire.EXTENSION: {}}}
        fresh: Message = {"ttlMs": 0, "cacheScope": "private", "_meta": {wire.SERVER_KEY: wire.INFO}}
        match method:
            case "initialize":
                return {"protocolVersion": self.era, "capabilities": capabilities, "serverInfo": wire.INFO}
            case "server/discover":
                return {"supportedVersions": [MODERN], "capabilities": capabilities, **fresh}
            case "tools/list":
                return {
                    "tools": [step.definition for step in self.scenario.steps],
                    **(fresh if self.era == MODERN else {}),
                }
            case "tools/call" if params.get("name") == CONFIRM.name and len(self.calls(CONFIRM)) == 1:
                question = {
                    "mode": "form",
                    "message": "Go on?",
                    "requestedSchema": {"type": "object", "properties": {}},
                }
                asked = {"confirm": {"method": "elicitation/create", "params": question}}
                return {"resultType": "input_required", "inputRequests": asked, "requestState": STATE}
            case "tools/call":
                return {"content": [{"type": "text", "text": "done"}]}
        return {} if method == "ping" else None
