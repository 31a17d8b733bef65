"""The shape of the source, where the import contracts of pyproject.toml do not reach."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter

import grimp

from tests.support.processes import ROOT

PACKAGE = ROOT / "src/mcp_secure_params"
# The checker shares nothing with the rest on purpose, and each integration gives its classes the same names.
MAY_REPEAT_NAMES = {"check", "integrations"}


def test_no_class_name_stands_twice():
    files_by_name = defaultdict(list)
    for file in PACKAGE.rglob("*.py"):
        path = file.relative_to(PACKAGE)
        if path.parts[0] not in MAY_REPEAT_NAMES:
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.ClassDef):
                    files_by_name[node.name].append(str(path))
    assert "Policy" in files_by_name
    assert {name: files for name, files in files_by_name.items() if len(files) > 1} == {}


def test_no_module_leads_back_to_itself_by_any_import():
    """Imports inside functions and behind TYPE_CHECKING count too."""
    graph = grimp.build_graph(PACKAGE.name, exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    in_order = list(TopologicalSorter(imports).static_order())  # raises a CycleError that names the modules
    assert f"{PACKAGE.name}.policy.engine" in in_order
