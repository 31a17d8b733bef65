"""A policy in force before a server that lives in memory. Nothing here waits, so no event loop is needed."""

import textwrap
from contextlib import nullcontext
from pathlib import Path

from mcp_secure_params.config.document import parse_document
from mcp_secure_params.config.layers import read_policy
from mcp_secure_params.config.profiles import with_profile
from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.policy import review
from mcp_secure_params.policy.caller import ANONYMOUS, Caller
from mcp_secure_params.policy.catalogue import Catalogue
from mcp_secure_params.policy.context import Context
from mcp_secure_params.policy.engine import Engine, Setting
from mcp_secure_params.policy.policy import Policy
from mcp_secure_params.policy.side_requests import admit_side_request
from mcp_secure_params.policy.summary import summary
from mcp_secure_params.policy.view import View

TEXT, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}


def obj(*required, **properties):
    return {"type": "object", "properties": properties, **({"required": list(required)} if required else {})}


def array(items):
    return {"type": "array", "items": items}


def tool(name, /, *required, **properties):
    return {"name": name, "inputSchema": obj(*required, **properties)}


def text_result(*texts):
    return {"content": [{"type": "text", "text": text} for text in texts]}


def policy_in(yaml, folder=Path()):
    return read_policy(parse_document(folder / "policy.yaml", textwrap.dedent(yaml).strip()))


def run(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value
    raise AssertionError("the engine waited for something")


def refusal(function, *arguments, **options):
    """The refusal that `function` raises."""
    try:
        outcome = function(*arguments, **options)
    except Refusal as refused:
        return refused
    raise AssertionError(f"admitted: {outcome!r}")


class Enforced:
    """A `policy`, as YAML or compiled, that has been judged against `tools` as it is at a start.

    `answers` has, by tool or method, the result of the engine's own requests, or a function of their params.
    `asked` holds those params. A method's `caller` options are those of `view`.
    """

    def __init__(self, policy, *tools, answers=None, prompts=(), name="shop", **setting):
        self.tools, self.asked = list(tools), []
        self.answers = {"prompts/list": {"prompts": list(prompts)}, **(answers or {})}
        engine = self.engine = Engine(policy if isinstance(policy, Policy) else policy_in(policy), Setting(**setting))
        self.catalogue = Catalogue(self._list, engine.limits, lock=nullcontext(), sleep=self._list)
        run(self.catalogue.refresh())
        known = self.catalogue.tools
        engine.enforce(with_profile(engine.written, name, known), known)
        review.check_names(engine, name, known, {each["name"]: each for each in prompts})
        self.verdicts = {key: engine.verdict(each, known, self.catalogue.ambiguous) for key, each in known.items()}
        review.check_values(self.verdicts.values())
        engine.reviewed = True

    @property
    def summary(self):
        return "\n".join(summary(self.engine, list(self.verdicts.values())))

    def view(self, claims=None, headers=None, capable=True):
        caller = ANONYMOUS if claims is None else Caller(claims.get("sub", "ann"), claims)
        context = Context(caller, capable, headers=headers, send=self._send)
        self.notes = context.notes
        return View(self.engine, context)

    def listing(self, **caller):
        return {each["name"]: each for each in self.view(**caller).listing(self.tools, self.catalogue)}

    def shown(self, name):
        """The parameters of a tool, as the model sees them."""
        return self.listing()[name]["inputSchema"]

    def decide(self, name, arguments=None, secure=None, params=None, **caller):
        params = {"name": name, "arguments": arguments or {}, "secureArguments": secure, **(params or {})}
        return run(self.view(**caller).admit(params, self.catalogue))

    def sent(self, *call, **caller):
        """The arguments that the server gets."""
        return self.decide(*call, **caller).params["arguments"]

    def refusal(self, *call, **caller):
        return refusal(self.sent, *call, **caller)

    def request(self, method, params=None, **caller):
        """The decision on a request that is not about tools."""
        self.engine.doors.check(method)
        return run(admit_side_request(self.view(**caller), method, params or {}, self.catalogue))

    def relist(self, *tools):
        self.tools = list(tools)
        self.catalogue.expire()

    async def _list(self, _):
        return {"tools": self.tools}

    async def _send(self, request):
        self.asked.append(request.params)
        answer = self.answers[request.params.get("name", request.method)]
        return answer(request.params) if callable(answer) else answer
