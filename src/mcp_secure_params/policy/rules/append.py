"""`append`: text that is added to a value after its checks, such as a search qualifier."""

from dataclasses import dataclass
from typing import Any

from mcp_secure_params.policy.rules.rule import Call, OutOfBounds, Rule, Stage
from mcp_secure_params.policy.templates import TEMPLATE, Template


@dataclass(frozen=True)
class Append(Rule):
    """Adds `text`. An absent value counts as empty, or the model could leave the qualifier out along with it."""

    text: Template

    stage = Stage.APPEND
    in_place_of_absent = ""

    @property
    def scoping(self) -> bool:
        return False

    @property
    def uses(self) -> frozenset[str]:
        return self.text.names

    async def check(self, value: Any, call: Call) -> Any:
        if not isinstance(value, str):
            raise OutOfBounds("must be a string")
        return value + self.text.words(call.values)


APPEND = TEMPLATE.then(lambda text, _: Append(text)).about("Text to add after the checks, with its own leading space.")
