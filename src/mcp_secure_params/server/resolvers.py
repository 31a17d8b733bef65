"""Lets the SDK's resolvers take a tool's secure parameters by name, as they take its ordinary ones."""

import inspect
from typing import Annotated, get_args, get_origin

from mcp.server.mcpserver import Resolve
from mcp.server.mcpserver.exceptions import InvalidSignature

from mcp_secure_params.server.function import Function, SecureFunction, signature_of
from mcp_secure_params.server.marker import unmarked


class Resolvers:
    """The resolvers of one tool. `function` is None if the tool has no secure parameter."""

    def __init__(self, function: SecureFunction | None) -> None:
        self._function = function
        # The SDK runs a resolver once a call however many parameters name it, and tells them apart by identity.
        self._seen: list[tuple[Function, Function]] = []

    def rewire(self, signature: inspect.Signature) -> inspect.Signature:
        """`signature` with each resolver replaced by one that gets its secure values from the current call."""
        return signature.replace(parameters=[self._rewire(each) for each in signature.parameters.values()])

    def _rewire(self, parameter: inspect.Parameter) -> inspect.Parameter:
        if not _is_resolved(parameter):
            return parameter
        if unmarked(parameter.annotation) is not None:
            raise InvalidSignature(f"The parameter {parameter.name!r} is Secure[...], so it cannot have a resolver")
        kind, *metadata = get_args(parameter.annotation)
        metadata = [Resolve(self._stand_in(each.fn)) if isinstance(each, Resolve) else each for each in metadata]
        return parameter.replace(annotation=Annotated[kind, *metadata])

    def _stand_in(self, resolver: Function) -> Function:
        for original, replacement in self._seen:
            if original is resolver or (inspect.ismethod(resolver) and original == resolver):
                return replacement
        index = len(self._seen)
        self._seen.append((resolver, resolver))  # a cycle ends here, and the SDK reports it
        if (signature := signature_of(resolver)) is None:
            return resolver
        secure = self._function.wire_names if self._function else {}
        filled = [name for name, each in signature.parameters.items() if name in secure and not _is_resolved(each)]
        rewired = self.rewire(signature)
        for name, parameter in signature.parameters.items():
            if name not in filled and unmarked(parameter.annotation) is not None:
                raise InvalidSignature(f"A resolver takes {name!r} as Secure[...], but its tool does not")
        if self._function:
            self._seen[index] = (resolver, self._function.stand_in(resolver, rewired, filled, {}))
        return self._seen[index][1]


def _is_resolved(parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    return get_origin(annotation) is Annotated and any(isinstance(each, Resolve) for each in get_args(annotation))
