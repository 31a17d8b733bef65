"""One rule of `confine`, without the policy around it."""

from types import SimpleNamespace

from mcp_secure_params.core.notation.node import node_of
from mcp_secure_params.policy.rules.rule import OutOfBounds


class Judge:
    """The rule that `shape` reads from `setting`, in calls that have `values`. The rule must look nothing up."""

    def __init__(self, shape, setting, **values):
        self.rule = shape.read(node_of(setting))
        self.call = SimpleNamespace(values=values, parameter="p")

    def check(self, value):
        try:
            self.rule.check(value, self.call).send(None)
        except StopIteration as finished:
            return finished.value
        raise AssertionError("the rule waited for something")

    def sent(self, value):
        """What the server gets, or None if `value` is refused."""
        try:
            return self.check(value)
        except OutOfBounds:
            return None

    def refusal(self, value):
        try:
            sent = self.check(value)
        except OutOfBounds as fault:
            return str(fault)
        raise AssertionError(f"admitted as {sent!r}")

    def relative(self, value):
        return self.rule.relative(self.check(value), self.call)
