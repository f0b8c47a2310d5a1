"""The import graph between source files, including imports inside functions and for typing."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import reflectrec

PACKAGE_DIRECTORY = Path(reflectrec.__file__).parent


@pytest.fixture(scope="module")
def import_graph():
    """The modules of the package that each of its modules imports."""
    paths = {}
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
        paths[".".join(parts).removesuffix(".__init__")] = path
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                names = [f"{node.module}.{alias.name}" for alias in node.names]
                graph[module] |= {name if name in paths else node.module for name in names}
    return {module: imported & paths.keys() for module, imported in graph.items()}


def test_there_are_no_import_cycles(import_graph):
    assert "reflectrec.models.cranet.train" in import_graph["reflectrec.models.cranet.model"]
    TopologicalSorter(import_graph).prepare()  # raises CycleError, which lists the cycle


def test_config_modules_import_only_other_configs(import_graph):
    config_modules = {name for name in import_graph if name.endswith(".config")}
    assert "reflectrec.models.cranet.config" in config_modules
    for module in config_modules:
        assert import_graph[module] <= config_modules | {
            "reflectrec.errors",
            "reflectrec.models.head",
        }, module
