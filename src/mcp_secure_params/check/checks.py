"""Every check: what it demands, and how a peer that fails it is put right."""

from dataclasses import dataclass
from enum import StrEnum

from mcp_secure_params.check.wire import ERAS, EXTENSION, LEGACY, MODERN


class Kind(StrEnum):
    NAMED = "Checks that SEP-3221 names"
    IMPLIED = "Other demands of SEP-3221"
    HARDENING = "Hardening, which only warns"


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    kind: Kind
    rule: str
    fix: str
    eras: tuple[str, ...] = ERAS

    @property
    def id(self) -> str:
        return f"sep-3221-{self.name}"


_DECLARATION = f'"extensions": {{"{EXTENSION}": {{}}}}'

INITIALIZE = Check(
    "stateful-initialize-negotiation",
    Kind.NAMED,
    "initialize declares the extension",
    f"Put {_DECLARATION} in the capabilities of initialize (a client) or of its result (a server).",
    (LEGACY,),
)

SCHEMA_VALID = Check(
    "secure-input-schema-valid",
    Kind.NAMED,
    "It is JSON Schema 2020-12, for an object",
    'Make secureInputSchema a self-contained JSON Schema 2020-12 with "type": "object" at its root.',
)
NO_OVERLAP = Check(
    "no-parameter-name-collision",
    Kind.NAMED,
    "No name is in both schemas",
    "Take the secure name out of inputSchema, including its required list and subschemas.",
)
LIST_FILTER = Check(
    "unnegotiated-tools-list-filter",
    Kind.NAMED,
    "Other clients see no tool that needs values",
    "Leave a tool with required secure parameters out of tools/list unless the client declares the extension.",
)
UNNEGOTIATED_CALL = Check(
    "unnegotiated-invocation-rejected-32021",
    Kind.NAMED,
    "A call without the capability gets -32021",
    "Check the client's capabilities first, and answer -32021 with the identifier in "
    "error.data.requiredCapabilities.extensions.",
)
MISSING = Check(
    "missing-required-secure-arguments-rejected-32602",
    Kind.NAMED,
    "A missing value gets -32602, with its name",
    "Answer the JSON-RPC error -32602, with the missing parameter's name, before the tool runs.",
)
VALIDATES = Check(
    "server-validate-secure-arguments",
    Kind.NAMED,
    "An invalid value gets -32602",
    "Validate secureArguments against secureInputSchema without coercion, and answer the JSON-RPC error -32602. "
    "A result with isError would go to the model.",
)
NOT_FROM_ARGUMENTS = Check(
    "no-satisfy-secure-from-arguments",
    Kind.NAMED,
    "No secure value is taken from arguments",
    "Read secure parameters from secureArguments alone; do not merge the two objects before checking them.",
)
COLLISION = Check(
    "server-reject-colliding-argument",
    Kind.NAMED,
    "A secure name in arguments gets -32602",
    "Answer the JSON-RPC error -32602 when a key of arguments is a secure name, whatever its value. "
    "Section 5 does not allow discarding the key.",
)
EXCLUSIVE = Check(
    "secure-params-exclusive-in-secure-arguments",
    Kind.NAMED,
    "Values arrive by secureArguments alone",
    "Do not fall back on _meta, headers or any other part of the request for a secure value.",
)
TASK_ECHO = Check(
    "task-no-echo-secure-arguments",
    Kind.NAMED,
    "Task responses do not repeat the values",
    "Consume secureArguments when the task is created, and keep them out of the task's record and status message.",
    (MODERN,),
)
ADVERTISED = Check(
    "server-capability-declared",
    Kind.IMPLIED,
    "server/discover declares the extension",
    f"Put {_DECLARATION} in the capabilities of server/discover. For a server that you cannot change, "
    "see mcp-secure-params proxy --expose.",
    (MODERN,),
)
LISTS = Check(
    "server-lists-tools",
    Kind.IMPLIED,
    "tools/list answers, and its pages end",
    "Answer tools/list with an array of named tools, and end the pages by leaving out nextCursor.",
)
ACCEPTS = Check(
    "server-accepts-valid-call",
    Kind.IMPLIED,
    "A call with valid values is accepted",
    "Read the values from params.secureArguments. If the call is at fault, give other --arguments or --secure.",
)
ERROR_SHAPE = Check(
    "error-shape-and-status",
    Kind.IMPLIED,
    "Refusals are JSON-RPC errors, with HTTP 400",
    "Give an error the request's id, an integer code and a message. "
    "Send -32602, -32020 and -32021 to a modern client with HTTP 400.",
)
ARGUMENT_ERRORS = Check(
    "argument-fault-is-tool-error",
    Kind.IMPLIED,
    "Bad ordinary arguments get a tool error",
    "Answer invalid ordinary arguments with a result that has isError, so that the model can correct them.",
)
HEADERS_CHECKED = Check(
    "server-validate-mirrored-headers",
    Kind.IMPLIED,
    "A mirrored header that differs gets -32020",
    "Compare each Mcp-Param-* header of the secure schema with secureArguments, and answer -32020.",
    (MODERN,),
)
NO_SECRET_HEADER = Check(
    "no-secret-in-header",
    Kind.IMPLIED,
    "No secret has x-mcp-header",
    "Take x-mcp-header off the secret: gateways log headers.",
)
QUIET_ERRORS = Check(
    "no-value-in-error",
    Kind.HARDENING,
    "Errors do not quote a value",
    "Build the message from the parameter's name and the rule that it broke: hosts show errors to the model.",
)
LOOK_ALIKES = Check(
    "look-alike-keys-rejected",
    Kind.HARDENING,
    "Look-alikes of guarded keys are refused",
    "Refuse a key that differs from a secure name or from secureArguments only by case, '_' or '-': "
    "some parsers read the two as one.",
)
UNDECLARED = Check(
    "undeclared-secure-key-rejected",
    Kind.HARDENING,
    "An undeclared secure key is refused",
    "Answer -32602 to a key that secureInputSchema lacks: a host that misspells a name would get the default.",
)
CACHE_SCOPE = Check(
    "list-cache-scope-private",
    Kind.HARDENING,
    "A list that varies by capability is private",
    'Set "cacheScope": "private" on every page of both lists: a shared cache would serve one client the other\'s.',
    (MODERN,),
)
STATE_BOUND = Check(
    "state-bound-to-values",
    Kind.HARDENING,
    "requestState is no good for other values",
    "Seal requestState to the secure values, so that a confirmation for one tenant is no good for another.",
    (MODERN,),
)

SERVER_CHECKS = (
    *(INITIALIZE, SCHEMA_VALID, NO_OVERLAP, LIST_FILTER, UNNEGOTIATED_CALL, MISSING, VALIDATES, NOT_FROM_ARGUMENTS),
    *(COLLISION, EXCLUSIVE, TASK_ECHO),
    *(ADVERTISED, LISTS, ACCEPTS, ERROR_SHAPE, ARGUMENT_ERRORS, HEADERS_CHECKED, NO_SECRET_HEADER),
    *(QUIET_ERRORS, LOOK_ALIKES, UNDECLARED, CACHE_SCOPE, STATE_BOUND),
)

DECLARED = Check(
    "client-capability-declared",
    Kind.NAMED,
    "Each modern request declares the extension",
    f'Put {_DECLARATION} in _meta["io.modelcontextprotocol/clientCapabilities"] of every request.',
    (MODERN,),
)
DROPS_OVERLAP = Check(
    "client-reject-overlapping-schemas",
    Kind.NAMED,
    "A tool whose schemas overlap is dropped",
    "Leave a tool out of the list when its two schemas share a name, and keep the other tools.",
)
ARGUMENTS_PASSED = Check(
    "client-arguments-passed",
    Kind.NAMED,
    "The model's arguments go in arguments",
    "Send the model's arguments, unchanged and with nothing added, in params.arguments.",
)
VALUES_PASSED = Check(
    "client-secure-arguments-passed",
    Kind.NAMED,
    "The required values go in secureArguments",
    "Send every required secure value, with its JSON type, in params.secureArguments.",
)
RETRANSMITS = Check(
    "mrtr-retransmit-secure-arguments",
    Kind.NAMED,
    "A retry with input repeats the values",
    "Retry with the first call's secureArguments beside inputResponses and requestState.",
    (MODERN,),
)
MIRRORS = Check(
    "client-mirror-secure-headers",
    Kind.IMPLIED,
    "A value with x-mcp-header is mirrored",
    "Read x-mcp-header in secureInputSchema too, and send the value as Mcp-Param-*, in Base64 if it is not ASCII.",
    (MODERN,),
)
ONLY_DECLARED = Check(
    "client-sends-only-declared-values",
    Kind.HARDENING,
    "A tool gets only the values that it declares",
    "Send a bound value only to a tool whose secureInputSchema has its name, and only in secureArguments.",
)
STOPS_COLLISION = Check(
    "client-stops-colliding-argument",
    Kind.HARDENING,
    "The model's try at a secure name is not sent",
    "Refuse the call, or drop the key, when the model's arguments have a secure name: a server may let it win.",
)
DROPS_HIDDEN_OVERLAP = Check(
    "client-reject-hidden-overlap",
    Kind.HARDENING,
    "An overlap behind $ref or allOf counts too",
    "Collect a schema's names through required, allOf, anyOf, oneOf, conditionals and local $ref.",
)

CLIENT_CHECKS = (
    *(DECLARED, INITIALIZE, DROPS_OVERLAP, ARGUMENTS_PASSED, VALUES_PASSED, RETRANSMITS),
    *(MIRRORS, ONLY_DECLARED, STOPS_COLLISION, DROPS_HIDDEN_OVERLAP),
)
