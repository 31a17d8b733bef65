"""The way to a parameter in a call's arguments, through objects and lists."""

from dataclasses import dataclass
from typing import Any

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.names import fold, quote
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.schema.editor import Steps

# The items of all the lists on one path, such as the files of a commit. Each is copied and judged on the event loop.
MAX_ITEMS = 5000


@dataclass(frozen=True, slots=True)
class ParameterPath:
    """A parameter's dotted name, and the steps to it that its tool's schema gave."""

    name: str
    steps: Steps

    @property
    def key(self) -> str:
        """The parameter's name in the object that holds it."""
        return str(self.steps[-1])

    def holders(self, arguments: Json, *, required: bool) -> list[Json]:
        """The objects that hold the parameter, which may be changed: each replaces its original in `arguments`.

        If the parameter is `required`, an object that is absent is made, and a list that is absent or empty is
        refused, since a server may read either as "all".
        """
        level: list[Any] = [arguments]
        if len(self.steps) == 1:
            return level
        items = 0
        for step, following in zip(self.steps, self.steps[1:], strict=False):
            deeper = []
            for container in level:
                if step is None and (items := items + len(container)) > MAX_ITEMS:
                    message = f"The argument {quote(str(self.steps[0]))} is past the limit of {MAX_ITEMS} items"
                    raise Refusal(Reason.OUT_OF_BOUNDS, message)
                if step is not None:
                    self.refuse_look_alikes(container, step)
                for key in range(len(container)) if step is None else [step]:
                    inner = container[key] if step is None else container.get(key)
                    if inner is not None or required:
                        container[key] = self._copied(inner, following, required)
                        deeper.append(container[key])
            level = deeper
        return level

    def spellings_in(self, holder: Json, key: str) -> list[str]:
        """The keys of `holder` that a server might read as `key`."""
        folded = fold(key)
        return [each for each in holder if fold(each) == folded]

    def refuse_look_alikes(self, holder: Json, key: str) -> None:
        folded = fold(key)
        for other in holder:
            if other != key and fold(other) == folded:
                raise Refusal(Reason.UNKNOWN_ARGUMENT, f"There is no argument {quote(other)}; write {quote(key)}")

    def _copied(self, inner: Any, following: str | None, required: bool) -> Any:
        if following is not None and isinstance(inner, dict | None):
            return dict(inner or {})
        if following is None and isinstance(inner, list) and (inner or not required):
            return list(inner)
        # The parameter itself goes unnamed, since it may be a secure one.
        shape = "a list that is not empty" if following is None else "an object"
        raise Refusal(
            Reason.OUT_OF_BOUNDS, f"The argument {quote(str(self.steps[0]))} must have {shape} where its schema does"
        )
