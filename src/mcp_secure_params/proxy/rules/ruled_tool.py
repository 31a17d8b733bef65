"""A tool under one server's rules: who supplies each secure value, and whether a caller may use it."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mcp_secure_params.config.settings import Claim, Rules, Text
from mcp_secure_params.core.errors import Reason, Refusal, SchemaError
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import Json, without
from mcp_secure_params.core.schema import from_text
from mcp_secure_params.core.tool import compile_tool
from mcp_secure_params.policy.caller import ANONYMOUS, Caller
from mcp_secure_params.proxy.rules.sources import Sources, claim_of

# Typing and validating bound text walks the schema, so the outcome is kept for this many tenants a tool.
CHECKED_TENANTS = 4096


class MisfitValue(SchemaError):
    """A bound value does not fit a tool's schema."""


class RuledTool:
    def __init__(self, listed: Json, rules: Rules, sources: Sources) -> None:
        """Raises SchemaError if the tool cannot be offered under these rules."""
        optional = [name for name, exposure in rules.expose.items() if not exposure.required]
        tool = compile_tool(listed, bind=rules.bind, expose=rules.expose, optional=optional)
        self._sources = sources
        self.bind = {name: source for name, source in rules.bind.items() if tool.bound and name in tool.bound.names}
        self.expose = {name: rule for name, rule in rules.expose.items() if tool.secure and name in tool.secure.names}
        self.names = frozenset({*self.bind, *self.expose})
        """The ruled parameters that the tool has."""
        self.has_values = bool(tool.secure or tool.bound)
        self.tool = tool.guarding([*rules.bind, *rules.expose])
        self._secret = [name for name, rule in (self.bind | self.expose).items() if rule.secret]
        self._granted = {name: rule.in_claim for name, rule in self.expose.items() if rule.in_claim}
        for mirror in tool.upstream_mirrors:
            if mirror.path[0] in self._secret:
                raise SchemaError(f"{quote(mirror.path[0])} is a secret, and the server wants it in a header")
        self._varying = {name: source for name, source in self.bind.items() if not isinstance(source, Text)}
        self._fixed: Json = {}
        if self.bind:
            self._checked_once: Callable[..., Json] = functools.lru_cache(CHECKED_TENANTS)(self._checked)
            self._fix_values()

    def supply(self, caller: Caller) -> Json:
        """The bound values for a call by `caller`. Raises a refusal."""
        if not self._varying:
            return self._fixed
        given, check = [], self._checked_once
        for name, source in self._varying.items():
            given.append(self._sources.value(name, source, caller))
            if type(given[-1]) is not str:
                check = self._checked
        return check(*given)

    def authorize(self, values: Json, caller: Caller) -> None:
        """Refuse the host's `values` unless the caller's token grants them."""
        for name, path in self._granted.items():
            if name in values:
                granted, chosen = _as_list(claim_of(caller, path)), _as_list(values[name])
                # To Python, True is 1. An empty list may mean "all" to the server.
                allowed = {(type(each), repr(each)) for each in granted}
                if not chosen or not allowed.issuperset((type(each), repr(each)) for each in chosen):
                    raise Refusal(Reason.UNAUTHORIZED, f"The caller's token does not grant this {quote(name)}")

    def reauthorize(self, values: Json, caller: Caller) -> None:
        """Refuse `caller` the results of an earlier call, unless it could make one with the same `values` now."""
        self.authorize(values, caller)
        for name, value in self.supply(caller).items():
            if isinstance(self.bind[name], Claim) and values.get(name) != value:
                raise Refusal(Reason.UNAUTHORIZED, f"The task was made for another {quote(name)}")

    def masker(self, values: Json) -> Masker:
        # The masker of the sources has the bound text, unless typing it gave something else.
        own = {name: value for name, value in values.items() if name not in self._fixed or not isinstance(value, str)}
        secrets = self.tool.secrets_in(values) + [own[name] for name in self._secret if name in own]
        return Masker(secrets, own.values(), self._sources.masker)

    def _checked(self, *given: Any) -> Json:
        assert self.tool.bound
        values = self._fixed | {
            name: self._typed(name, value) for name, value in zip(self._varying, given, strict=True)
        }
        self.tool.bound.check(values)
        return values

    def _typed(self, name: str, value: Any) -> Any:
        assert self.tool.bound
        return from_text(value, self.tool.bound.schema, name) if isinstance(value, str) else value

    def _fix_values(self) -> None:
        """Type the bound text, and check all that can be checked before there is a caller."""
        assert self.tool.bound
        known = {}
        for name, source in self.bind.items():
            with suppress(Refusal):  # a claim, or a file that is being rotated
                known[name] = self._typed(name, self._sources.value(name, source, ANONYMOUS))
        if fault := self.tool.bound.fault_in_part(known):
            raise MisfitValue(f"the bound value of {fault}")
        self._fixed = without(known, *self._varying)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
