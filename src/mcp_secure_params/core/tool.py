"""A tool's schemas and the rules for them, compiled once."""

from collections.abc import Callable, Collection, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from mcp_secure_params.core.errors import Reason, Refusal, SchemaError
from mcp_secure_params.core.headers import Mirror, find_mirrors
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.names import fold, quote
from mcp_secure_params.core.protocol import SECURE_ARGUMENTS, SECURE_SCHEMA, Json
from mcp_secure_params.core.schema import Fault, Secrets, Validator, admits_extras, declared_names, merge, split


class Parameters:
    """The secure parameters that one party supplies."""

    def __init__(self, schema: Json) -> None:
        self.schema = schema
        self.names = declared_names(schema)
        self.secrets = Secrets(schema)
        self._validator = Validator(schema)
        self.required = self._validator.fault({}) is not None

    @classmethod
    def of(cls, schema: Json) -> "Parameters":
        """Most of a server's tools take the same secure parameters, and these are compiled once for all of them."""
        if (parameters := _compiled.get(key := repr(schema))) is None:
            parameters = _compiled[key] = cls(deepcopy(schema))
        return parameters

    def check(self, values: Json) -> None:
        """Refuse `values` unless they fit the schema."""
        fault = self._validator.fault(values)
        if fault is None:
            return
        if fault.missing:
            names = ", ".join(map(quote, fault.missing))
            raise Refusal(Reason.MISSING_VALUE, f"Missing secure parameter: {names}", {"missing": list(fault.missing)})
        raise Refusal(Reason.INVALID_VALUE, f"Invalid secure arguments: {fault}")

    def fault_in_part(self, values: Json) -> Fault | None:
        """What is wrong with `values`, which need not be all that are required."""
        if values.keys() >= self.names:
            return self._validator.fault(values)
        try:
            return Validator(split(self.schema, frozenset(values))[1]).fault(values) if values else None
        except SchemaError:
            return None  # they cannot be judged apart from the others


_compiled: WeakValueDictionary[str, Parameters] = WeakValueDictionary()


@dataclass(frozen=True)
class SecureTool:
    """A tool as the next party sees it, and the way back to the tool as its server defines it."""

    name: str
    definition: Json
    """What is safe to show a model: the listing without `secureInputSchema` or any ruled parameter."""
    secure: Parameters | None
    """What the host supplies in `secureArguments`."""
    bound: Parameters | None
    """What the party that holds the rules supplies itself."""
    moved: frozenset[str]
    """The secure and bound names that the server expects in `arguments`."""
    public_names: frozenset[str]
    guarded: Mapping[str, str]
    """Each secure or bound name, by its folded spelling."""
    admits_extra: Callable[[str], bool] | None
    """Which unlisted arguments may pass, or None if no rule changed the tool and that is the server's business."""
    mirrors: tuple[Mirror, ...]
    """The mirrored headers of the tool as listed."""
    upstream_mirrors: tuple[Mirror, ...]
    """The mirrored headers of the tool as its server defines it."""

    def listing(self, capable: bool) -> Json | None:
        """The entry in `tools/list` for a client with or without the extension, or None if it cannot use the tool."""
        if self.secure is None:
            return self.definition
        if capable:
            return {**self.definition, SECURE_SCHEMA: self.secure.schema}
        return None if self.secure.required else self.definition

    def guarding(self, ruled: Iterable[str]) -> "SecureTool":
        """A ruled name is never the model's: the tool may take it unlisted, or have gained it since it was listed."""
        return replace(self, guarded={fold(name): name for name in ruled} | dict(self.guarded))

    def params_for_server(self, params: Mapping[str, Any], arguments: Json, values: Json) -> Json:
        """The params for the server: the admitted `arguments`, and each of `values` where the server expects it."""
        forwarded = dict(params)
        forwarded.pop(SECURE_ARGUMENTS, None)
        if self.moved.issuperset(values):
            arguments, values = arguments | values, {}
        elif self.moved:
            given, arguments, values = values, dict(arguments), {}
            for name, value in given.items():
                (arguments if name in self.moved else values)[name] = value
        if arguments or forwarded.get("arguments"):
            forwarded["arguments"] = arguments
        if values:
            forwarded[SECURE_ARGUMENTS] = values
        return forwarded

    def secrets_in(self, values: Json) -> list[Any]:
        """The parts of `values` that the schemas mark as secret."""
        found = []
        for part in self._parts_with_secrets:
            found += part.secrets.find(values)
        return found

    def masker(self, values: Json, *bases: Masker) -> Masker:
        """The masker for a call with these values."""
        return Masker(self.secrets_in(values), values.values(), *bases)

    def mask_result(self, result: Json, masker: Masker) -> Json:
        """`result` masked. Raises a refusal if that makes it break the tool's `outputSchema`."""
        masked = masker.result(result)
        if masked is not result and not result.get("isError"):
            structured = masked.get("structuredContent")
            if structured != result.get("structuredContent") and not self.fits_output(structured):
                raise Refusal(
                    Reason.UNMASKABLE_RESULT,
                    f"The result of {quote(self.name)} holds a secret, and does not fit its outputSchema once masked",
                )
        return masked

    @cached_property
    def _parts_with_secrets(self) -> list[Parameters]:
        return [part for part in (self.secure, self.bound) if part and part.secrets.names]

    @cached_property
    def fits_output(self) -> Callable[[Any], bool]:
        """Whether structured content fits the tool's `outputSchema`. Nothing fits one that cannot be compiled."""
        try:
            validator = Validator(self.definition.get("outputSchema") or {})
        except SchemaError:
            return lambda _: False
        return validator.is_valid


def compile_tool(
    listed: Json, *, bind: Collection[str] = (), expose: Collection[str] = (), optional: Collection[str] = ()
) -> SecureTool:
    """Compile an entry of `tools/list`. Raises SchemaError if the tool cannot be offered safely.

    Names in `bind` leave both schemas. Names in `expose` move from `inputSchema` to the secure schema, where they are
    required unless they are in `optional`. A name that the tool does not have changes nothing.
    """
    definition = {key: value for key, value in listed.items() if key != SECURE_SCHEMA}
    name, public, secure = listed.get("name"), listed.get("inputSchema"), listed.get(SECURE_SCHEMA)
    if not isinstance(name, str) or not isinstance(public, dict):
        raise SchemaError("it has no name or no inputSchema")
    if secure is not None and not (isinstance(secure, dict) and secure.get("type") == "object"):
        raise SchemaError(f'the root type of its {SECURE_SCHEMA} is not "object"')

    ruled = {*bind, *expose}
    public_names = declared_names(public) if ruled or secure else frozenset()
    secure_names = declared_names(secure) if secure else frozenset()
    _check_names(public_names, secure_names, ruled)
    moved = public_names & ruled
    if not moved and not secure_names:
        mirrors = _plain_mirrors(public)
        return SecureTool(name, definition, None, None, moved, public_names, {}, None, mirrors, mirrors)

    upstream_mirrors = find_mirrors(public, secure or {})
    if secure:
        _refuse_mirrored_secrets(secure)
    admits_extra = admits_extras(public) if moved or secure_names & ruled else None
    bound = None
    if names := public_names.intersection(bind):
        public, bound = split(public, names, require=names)
    if secure and (names := secure_names.intersection(bind)):
        secure, part = split(secure, names, require=names)
        bound = merge(bound, part) if bound else part
    if not secure_names.difference(bind):
        secure = None
    if secure and (names := secure_names.intersection(expose).difference(bind, optional)):
        secure, part = split(secure, names, require=names)
        secure = merge(secure, part)
    if names := moved.difference(bind):
        public, part = split(public, names, require=names.difference(optional))
        secure = merge(secure, part) if secure else part
    definition["inputSchema"] = public
    return SecureTool(
        name=name,
        definition=definition,
        secure=Parameters.of(secure) if secure else None,
        bound=Parameters.of(bound) if bound else None,
        moved=moved,
        public_names=public_names - moved,
        guarded={fold(name): name for name in moved | secure_names},
        admits_extra=admits_extra,
        mirrors=find_mirrors(public, secure or {}),
        upstream_mirrors=upstream_mirrors,
    )


def _check_names(public: frozenset[str], secure: frozenset[str], ruled: set[str]) -> None:
    if both := public & secure:
        raise SchemaError(f"{quote(min(both))} is in both inputSchema and {SECURE_SCHEMA}")
    guarded: dict[str, set[str]] = {}
    for name in secure | ruled:
        guarded.setdefault(fold(name), set()).add(name)
    for name in sorted((public | secure) - ruled):
        if others := guarded.get(fold(name), set()) - {name}:
            raise SchemaError(f"its parameter {quote(name)} is a look-alike of {quote(min(others))}")


def _plain_mirrors(schema: Json) -> tuple[Mirror, ...]:
    try:
        return find_mirrors(schema)
    except SchemaError:
        return ()  # no secure value is at stake, so whether to use the tool is for its client to decide


def _refuse_mirrored_secrets(secure: Json) -> None:
    secrets = Secrets(secure)
    for mirror in find_mirrors(secure):
        probe: Any = "probe"
        for key in reversed(mirror.path):
            probe = {key: probe}
        if secrets.find(probe):
            raise SchemaError(f"{quote(mirror.path[-1])} is a secret, and must not be mirrored into a header")
