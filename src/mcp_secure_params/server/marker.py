"""The `Secure[T]` annotation."""

from types import NoneType, UnionType
from typing import Annotated, Any, NoReturn, TypeAlias, TypeVar, Union, get_args, get_origin

T = TypeVar("T")


class _Marker:
    """A secure server takes this off before pydantic sees it, so wherever pydantic does, it is not being honoured."""

    def __repr__(self) -> str:
        return "Secure"

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> NoReturn:
        raise TypeError(
            "Secure[...] would not be honoured here, and the model could set the value. It marks a whole parameter of "
            "a tool function that is given to a SecureServer or a SecureFastMCP: not a prompt or a resource, a field "
            "of a model, an item of a list, or a function wrapped by Tool.from_function()."
        )


_MARKER = _Marker()

Secure: TypeAlias = Annotated[T, _MARKER]
"""A tool parameter that the application supplies, and that the model can neither see nor set."""


def unmarked(annotation: Any) -> Any | None:
    """The `T` of `Secure[T]`, with its other metadata, or None if `annotation` is not secure."""
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        metadata = [each for each in args[1:] if not isinstance(each, _Marker)]
        inner = args[0] if len(metadata) < len(args) - 1 else unmarked(args[0])
        return Annotated[inner, *metadata] if inner is not None and metadata else inner
    if origin in (Union, UnionType) and len(args) == 2 and NoneType in args:
        inner = unmarked(args[args[0] is NoneType])
        return None if inner is None else inner | None
    if origin is None and type(annotation).__name__ == "TypeAliasType":  # from typing or typing_extensions
        return unmarked(annotation.__value__)
    return None
