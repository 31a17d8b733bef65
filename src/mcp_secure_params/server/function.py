"""A tool function split in two: a stand-in that has only the model's parameters, and a schema for the rest."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import msgspec
from mcp.server.mcpserver.exceptions import InvalidSignature, ToolError
from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.records import Record
from mcp_secure_params.core.schema import Fault, Secrets
from mcp_secure_params.server.docstrings import take_entries
from mcp_secure_params.server.marker import unmarked

Function = Callable[..., Any]

NOT_ADMITTED = "This tool takes values from the application, so it runs only when a client calls it directly"


class AdmittedCall(Record):
    """An admitted call: the values as they were sent, and as the function takes them."""

    function: "SecureFunction"
    values: Json
    keywords: dict[str, Any]
    masker: Masker


@dataclass(slots=True)
class Handover:
    """The values of a call that the policy has admitted, on their way to the tool.

    Where the policy is that of a proxy in this process, it stands in for `secureArguments`, as no JSON value can.
    """

    values: Json = field(repr=False)
    masker: Masker
    result: Json | None = field(default=None, repr=False)
    """The tool's result, if it has run already."""
    refusal: Refusal | None = None
    """The server's own, such as that of `authorize`, for the proxy to report and audit."""

    def call_of(self, function: "SecureFunction | None") -> AdmittedCall | None:
        """The call to run `function` in, or None for an ordinary tool. Raises a refusal."""
        if not self.values.keys() <= set(function.wire_names.values() if function else ()):
            raise Refusal(Reason.UNDECLARED_VALUE, "The tool's secure parameters have changed; list the tools again")
        return AdmittedCall(function, self.values, function.parse(self.values), self.masker) if function else None


# The values travel beside the arguments and never among them, where a validation error would quote them.
current_call: ContextVar[AdmittedCall | None] = ContextVar("current_call", default=None)


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class SecureFunction:
    """A function that has `Secure[T]` parameters."""

    def __init__(self, fn: Function, signature: inspect.Signature, description: str | None) -> None:
        self.signature = signature
        self._label = getattr(fn, "__name__", type(fn).__name__)
        secure = [each for each in signature.parameters.values() if unmarked(each.annotation) is not None]
        # Fields are numbered, since a parameter may have any name, `schema` or `model_config` too.
        self._fields = {f"p{index}": parameter.name for index, parameter in enumerate(secure)}
        self._model = self._build_model(secure)
        #: Each secure parameter's name on the wire, by its name in the function.
        self.wire_names = {
            parameter.name: self._wire_name(parameter.name, info.validation_alias)
            for parameter, info in zip(secure, self._model.model_fields.values(), strict=True)
        }
        names = {*self.wire_names, *self.wire_names.values()}
        self._docstring, documented = take_entries(fn.__doc__ or "", names)
        rest, described = take_entries(description or "", names)
        self.description = rest or None
        self.schema = self._build_schema(documented | described)

    @classmethod
    def of(cls, fn: Function, description: str | None = None) -> "SecureFunction | None":
        """None if `fn` has no secure parameter."""
        signature = signature_of(fn)
        if signature is None or all(unmarked(each.annotation) is None for each in signature.parameters.values()):
            return None
        return cls(fn, signature, description)

    def parse(self, values: Json) -> dict[str, Any]:
        """Admitted `values` as the function's keywords, defaults included. Raises a refusal."""
        try:
            parsed = self._model.__pydantic_validator__.validate_json(msgspec.json.encode(values))
        except ValidationError as error:
            # The schema cannot express every check: a format, a validator. Pydantic's own words quote the value.
            first = error.errors(include_input=False, include_context=False)[0]
            fault = Fault(str(first["loc"][0]) if first["loc"] else None, first["type"])
        else:
            return {name: getattr(parsed, key) for key, name in self._fields.items()}
        raise Refusal(Reason.INVALID_VALUE, f"Invalid secure arguments: {fault}")

    def call(self) -> AdmittedCall:
        """The call that was admitted for this function."""
        call = current_call.get()
        if call is None or call.function is not self:
            raise ToolError(NOT_ADMITTED)
        return call

    def stand_in(
        self, fn: Function, signature: inspect.Signature, filled: Collection[str], renamed: Mapping[str, str]
    ) -> Function:
        """`fn` with `signature` less the secure parameters in `filled`, which it takes from the current call.

        A keyword in `renamed` is passed on under its new name.
        """

        def completed(keywords: dict[str, Any]) -> dict[str, Any]:
            supplied = self.call().keywords
            if renamed:
                keywords = {renamed.get(name, name): value for name, value in keywords.items()}
            for name in filled:
                keywords[name] = supplied[name]
            return keywords

        def run(**keywords: Any) -> Any:
            return fn(**completed(keywords))

        async def run_async(**keywords: Any) -> Any:
            return await fn(**completed(keywords))

        public = signature.replace(parameters=[p for p in signature.parameters.values() if p.name not in filled])
        stand_in = disguise(run_async if is_async(fn) else run, fn, public)
        stand_in.__doc__ = self._docstring
        return stand_in

    def _build_model(self, parameters: list[inspect.Parameter]) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        for key, parameter in zip(self._fields, parameters, strict=True):
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise InvalidSignature(f"{self._label}: the secure parameter {parameter.name!r} must take a keyword")
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[key] = (unmarked(parameter.annotation), default)
        config = ConfigDict(alias_generator=self._fields.__getitem__)
        return create_model("SecureArguments", __config__=config, **fields)

    def _wire_name(self, name: str, alias: Any) -> str:
        if not isinstance(alias, str):
            raise InvalidSignature(f"{self._label}: the alias of the secure parameter {name!r} must be one plain name")
        return alias

    def _build_schema(self, entries: Mapping[str, str]) -> Json:
        schema = self._model.model_json_schema(schema_generator=_Untitled)
        del schema["title"]
        secrets = Secrets(schema).names
        for name, wire_name in self.wire_names.items():
            described = schema["properties"].get(wire_name)
            if described is None:
                raise InvalidSignature(f"{self._label}: the secure parameter {name!r} has no JSON schema")
            if text := entries.get(name) or entries.get(wire_name):
                described.setdefault("description", text)
            if wire_name in secrets:
                described.pop("default", None)  # the list goes to every client
        return schema


def signature_of(fn: Function) -> inspect.Signature | None:
    """The signature with its annotations evaluated, or None if they cannot be: the framework then has its say."""
    try:
        return inspect.signature(fn, eval_str=True)
    except (NameError, TypeError, ValueError):
        return None


def is_async(fn: Function) -> bool:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


def disguise(wrapper: Function, fn: Function, signature: inspect.Signature) -> Function:
    """`wrapper` with the name and docstring of `fn`, and with `signature` by every way of asking."""
    wrapper.__name__ = wrapper.__qualname__ = type(fn).__name__
    functools.update_wrapper(wrapper, fn, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    del wrapper.__wrapped__  # type: ignore[attr-defined]
    wrapper.__signature__ = signature  # type: ignore[attr-defined]
    annotations = {name: each.annotation for name, each in signature.parameters.items()}
    annotations["return"] = signature.return_annotation
    wrapper.__annotations__ = {name: each for name, each in annotations.items() if each is not signature.empty}
    return wrapper
