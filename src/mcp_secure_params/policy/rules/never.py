"""`never`: a parameter that must be absent."""

from dataclasses import dataclass
from typing import Any

from mcp_secure_params.policy.rules.rule import Call, OutOfBounds, Rule, Stage


@dataclass(frozen=True)
class Never(Rule):
    """No value will do, so the parameter leaves the schema."""

    stage = Stage.FORM

    @property
    def scoping(self) -> bool:
        return False

    @property
    def judges_items(self) -> bool:
        return False

    async def check(self, value: Any, call: Call) -> Any:
        raise OutOfBounds("is not available; leave it out")


NEVER = Never()
