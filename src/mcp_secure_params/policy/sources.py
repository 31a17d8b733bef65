"""Where secure values come from: text, files, a caller's token, a request's headers, and the host."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.headers import decode_header
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.policy.context import Context
from mcp_secure_params.policy.files import ValueFiles, read_value
from mcp_secure_params.policy.literals import filled, templates_in
from mcp_secure_params.policy.templates import Template, names_in, spelt

ClaimPath = tuple[str, ...]
"""The keys that lead to a claim."""


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
    """Where one value comes from."""

    secret: bool = False
    """Whether it is masked in everything that comes back, and not only in errors and logs."""
    required: bool = True
    variables: tuple[str, ...] = ()
    """The environment variables that it came from, which no child may inherit if it is secret."""

    from_caller: ClassVar[bool] = False
    """Whether the caller brings it, so that it may differ from one request to the next."""
    from_host: ClassVar[bool] = False

    @property
    def uses(self) -> frozenset[str]:
        """The other values that it is made of."""
        return frozenset()

    @property
    def claim(self) -> ClaimPath | None:
        """The claim of the caller's token that gives or grants it."""
        return None

    @property
    def needs_token(self) -> bool:
        return self.claim is not None

    @property
    def fixed(self) -> str | None:
        """Its text, if that is the same for as long as the policy is in force."""
        return None

    def check(self) -> None:  # noqa: B027  (most sources have nothing to check)
        """Raise SettingsError if it is plain already that no request will get a value."""

    @abstractmethod
    def read(self, name: str, request: "RequestValues") -> Any:
        """The value called `name` for one request. Raises a refusal if there is none, or the caller may not use it."""


class RequestValues(dict[str, Any]):
    """The values of one request, by name. Each is read from its source when it is first asked for."""

    __slots__ = ("context", "files", "given", "sources")

    def __init__(self, sources: Mapping[str, Source], context: Context, files: ValueFiles, given: Json) -> None:
        """`given` is what the host sent."""
        self.sources, self.context, self.files, self.given = sources, context, files, given

    def __missing__(self, name: str) -> Any:
        value = self[name] = self.sources[name].read(name, self)
        return value

    def __repr__(self) -> str:
        return "RequestValues(...)"

    def read_all(self, names: Iterable[str]) -> None:
        for name in names:
            self[name]


@dataclass(frozen=True)
class Text(Source):
    """Text in the policy. As a parameter's value, it takes its type from the schema."""

    template: Template

    @property
    def uses(self) -> frozenset[str]:
        return self.template.names

    @property
    def fixed(self) -> str | None:
        return self.template.constant

    def read(self, name: str, request: RequestValues) -> Any:
        if (constant := self.template.constant) is not None:
            return constant
        return self.template.filled_as_it_looks(request)


@dataclass(frozen=True)
class Structure(Source):
    """A list or a mapping in the policy, whose strings use other values."""

    literal: Any = field(repr=False)

    @property
    def uses(self) -> frozenset[str]:
        return names_in(templates_in(self.literal))

    def read(self, name: str, request: RequestValues) -> Any:
        return filled(self.literal, request)


@dataclass(frozen=True)
class File(Source):
    """The text of a file. A relative `path` starts at `folder`."""

    path: Template
    folder: Path = field(default_factory=Path)

    @property
    def uses(self) -> frozenset[str]:
        return self.path.names

    @cached_property
    def constant_path(self) -> Path | None:
        return None if self.path.constant is None else self.folder / self.path.constant

    def check(self) -> None:
        if self.constant_path:
            read_value(self.constant_path)

    def read(self, name: str, request: RequestValues) -> Any:
        if (text := request.files.text(self.constant_path or self.folder / self.path.path(request))) is None:
            raise Refusal(Reason.MISSING_VALUE, f"The file for {quote(name)} cannot be read")
        return text


@dataclass(frozen=True)
class Claim(Source):
    """A claim of the caller's verified token. With `single`, the one item of a list or the one key of a mapping."""

    path: ClaimPath
    single: bool = False

    from_caller = True

    @property
    def claim(self) -> ClaimPath | None:
        return self.path

    def read(self, name: str, request: RequestValues) -> Any:
        value = claim_of(request.context.caller, self.path)
        if not (self.single and isinstance(value, list | dict)):
            return value
        if len(value) > 1 or _is_empty(only := next(iter(value))):
            raise Refusal(Reason.UNAUTHORIZED, f"The claim {_shown(self.path)} must have exactly one value")
        return only


@dataclass(frozen=True, kw_only=True)
class _Chosen(Source):
    """A value that the caller chooses: any, or one that the claim `in_claim` lists."""

    in_claim: ClaimPath | None = None

    from_caller = True

    @property
    def claim(self) -> ClaimPath | None:
        return self.in_claim

    def _check_granted(
        self, name: str, chosen: list[Any], caller: Caller, spelling: Callable[[Any], str | None]
    ) -> None:
        if self.in_claim is None:
            return
        claim = claim_of(caller, self.in_claim)
        granted = set(map(spelling, claim if isinstance(claim, list | dict) else [claim]))
        # An empty list may mean "all" to the server.
        if not chosen or not granted.issuperset(map(spelling, chosen)):
            message = f"The claim {_shown(self.in_claim)} of the caller's token does not grant this {quote(name)}"
            raise Refusal(Reason.UNAUTHORIZED, message)


@dataclass(frozen=True)
class Header(_Chosen):
    """A header of the request, for a host that can send nothing else."""

    header: str

    def read(self, name: str, request: RequestValues) -> Any:
        sent = (request.context.headers or {}).get(self.header.lower())
        if not (text := (decode_header(sent) or "").strip()):
            raise Refusal(Reason.MISSING_VALUE, f"The request needs the header {self.header}")
        # A header that is sent twice arrives as both values with a comma between them.
        if "," in text or not text.isprintable():
            raise Refusal(Reason.INVALID_VALUE, f"The header {self.header} must have one value, on one line")
        self._check_granted(name, [text], request.context.caller, spelt)
        return text


@dataclass(frozen=True)
class Host(_Chosen):
    """A value that the host sends in `secureArguments`."""

    from_host = True

    def read(self, name: str, request: RequestValues) -> Any:
        if name not in request.given:
            raise Refusal(Reason.MISSING_VALUE, f"Missing secure parameter: {quote(name)}", {"missing": [name]})
        value = request.given[name]
        # By repr, since True is 1 to Python.
        self._check_granted(name, value if isinstance(value, list) else [value], request.context.caller, repr)
        return value


def claim_of(caller: Caller, path: ClaimPath) -> Any:
    """The claim at `path`. One that is empty counts as missing, since a server may read it as "all"."""
    value: Any = caller.claims
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if _is_empty(value):
        raise Refusal(Reason.UNAUTHORIZED, f"The caller's token has no claim {_shown(path)}")
    return value


def with_their_parts(names: Iterable[str], sources: Mapping[str, Source]) -> list[str]:
    """`names`, and the values that those are made of, each once. Raises KeyError for one that has no source."""
    found = list(dict.fromkeys(names))
    for name in found:
        found += sorted(sources[name].uses.difference(found))
    return found


def varies_by_caller(names: Iterable[str], sources: Mapping[str, Source]) -> bool:
    return any(sources[name].from_caller for name in with_their_parts(names, sources))


def _is_empty(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_empty, value))
    return value is None or value == {} or (isinstance(value, str) and not value.strip())


def _shown(path: ClaimPath) -> str:
    return quote(".".join(path))
