"""Finding the parts of a value that its schema marks as secret."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from mcp_secure_params.core.schema.document import APPLICATORS, FOR_ITEMS, Document, Schema, reach, subschemas
from mcp_secure_params.core.schema.names import declared_names, key_schemas

_DESCRIBING = APPLICATORS | {"contentSchema"}


class Secrets:
    """The places that a schema marks with `writeOnly: true` or `format: password`.

    A mark in any branch of a combinator counts: to mask too much is the safe mistake.
    """

    __slots__ = ("_document", "_leading", "_nested", "_whole", "names")

    def __init__(self, schema: Schema) -> None:
        self._document = Document(schema)
        self._leading = self._leading_to_marks()
        top = self._applied([schema])
        found = {name: self._under_key(top, name) for name in sorted(declared_names(schema))} if top else {}
        self._whole = tuple(name for name, nodes in found.items() if any(map(is_secret, (*top, *nodes))))
        self._nested = {name: nodes for name, nodes in found.items() if nodes and name not in self._whole}
        #: The top-level names that hold any secret.
        self.names = frozenset((*self._whole, *self._nested))

    def find(self, values: Mapping[str, Any]) -> list[Any]:
        """The secret parts of `values`, each whole: a secret object is one item. `null` is no secret."""
        found = [values[name] for name in self._whole if values.get(name) is not None]
        if not self._nested:
            return found
        pending = [(nodes, values.get(name)) for name, nodes in self._nested.items()]
        for nodes, value in pending:
            if not nodes or value is None:
                continue
            # Text that encodes a document with a secret in it is secret as a whole.
            if any(is_secret(node) or id(node.get("contentSchema")) in self._leading for node in nodes):
                found.append(value)
            elif isinstance(value, dict):
                if any(map(is_secret, self._applied(node.get("propertyNames") for node in nodes))):
                    found += value
                pending += [(self._under_key(nodes, key), each) for key, each in value.items()]
            elif isinstance(value, list | tuple):
                pending += [(self._under_index(nodes, index), each) for index, each in enumerate(value)]
        return found

    def _leading_to_marks(self) -> set[int]:
        """The ids of the subschemas from which a mark can be reached; no other is worth a visit."""
        parents: defaultdict[int, list[Schema]] = defaultdict(list)

        def below(node: Schema) -> list[Any]:
            children = self._document.below(node, _DESCRIBING)
            for child in children:
                parents[id(child)].append(node)
            return children

        marked = list(filter(is_secret, reach([self._document.root], below)))
        return set(map(id, reach(marked, lambda node: parents[id(node)])))

    def _applied(self, nodes: Iterable[Any]) -> list[Schema]:
        starts = [node for node in nodes if id(node) in self._leading]
        return [node for node in self._document.in_place(*starts) if id(node) in self._leading] if starts else []

    def _under_key(self, nodes: list[Schema], key: str) -> list[Schema]:
        return self._applied(
            each for node in nodes for each in key_schemas(node, key) or [node.get("unevaluatedProperties")]
        )

    def _under_index(self, nodes: list[Schema], index: int) -> list[Schema]:
        return self._applied(each for node in nodes for each in _item_schemas(node, index))


def _item_schemas(node: Schema, index: int) -> list[Any]:
    prefix = node.get("prefixItems", node.get("items"))
    if not isinstance(prefix, list):
        return list(subschemas(node, FOR_ITEMS))
    if index < len(prefix):
        return [prefix[index], node.get("contains")]
    return [node.get(keyword) for keyword in FOR_ITEMS]


def is_secret(node: Schema) -> bool:
    """Whether `node` marks whatever it describes as a secret."""
    return node.get("writeOnly") is True or node.get("format") == "password"
