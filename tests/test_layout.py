"""Imports point down the layout, form no cycle, and leave private names alone."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import skhsn
from skhsn._numerics.compile import imported_modules

# From the top down. The parts of one level may import each other.
LEVELS = [
    {"plotting", "inspection", "metrics", "datasets"},
    {"estimators"},
    {"inference"},
    {"layers"},
    {"columns"},
    {"samplers"},
    {"ising"},
    {"_numerics", "_checks", "_storage"},
]
DEPTH = {"": -1} | {part: depth for depth, level in enumerate(LEVELS) for part in level}
ROOT = Path(skhsn.__file__).parent
TREES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): (
        ast.parse(path.read_text("utf-8"))
    )
    for path in ROOT.rglob("*.py")
}


def imports(module):
    """Each (module, name) of ours that it imports, anywhere in the file. A name may be empty."""
    found = set()
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            found |= {(alias.name, "") for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for alias in node.names:
                member = f"{node.module}.{alias.name}"
                found.add((member, "") if member in TREES else (node.module, alias.name))
    return {(origin, name) for origin, name in found if origin.split(".")[0] == "skhsn"}


IMPORTS = {module: imports(module) for module in TREES}
GRAPH = {module: {origin for origin, _ in found} for module, found in IMPORTS.items()}


def part(module):
    return f"{module}.".split(".")[1]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_imports_point_down():
    edges = [(module, origin) for module in GRAPH for origin in GRAPH[module]]
    assert [edge for edge in edges if DEPTH[part(edge[1])] < DEPTH[part(edge[0])]] == []


@pytest.mark.parametrize("unit", [str, part], ids=["modules", "packages"])
def test_there_is_no_cycle(unit):
    sorter = TopologicalSorter()
    for module, origins in GRAPH.items():
        sorter.add(unit(module), *{unit(origin) for origin in origins} - {unit(module)})
    assert set(sorter.static_order()) == set(map(unit, GRAPH))  # a cycle raises, naming itself


def test_inference_knows_neither_ising_models_nor_columns():
    used = {part(origin) for m in GRAPH if part(m) == "inference" for origin in GRAPH[m]}
    assert not used & {"ising", "columns"}


def test_no_module_imports_a_private_name():
    private = {(m, name) for m in IMPORTS for _, name in IMPORTS[m] if is_private(name)}
    assert private <= {("skhsn", "_blank")}  # stored models name it there


def test_no_module_reaches_for_anothers_private_attribute():
    """Through `self`, `cls` or `super()` a class may use what it inherits."""

    def defined(tree):
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                yield node.name
            elif isinstance(getattr(node, "ctx", None), ast.Store):
                yield getattr(node, "attr", getattr(node, "id", ""))

    names = {module: set(filter(is_private, defined(tree))) for module, tree in TREES.items()}
    ours = set().union(*names.values())
    reached = [
        f"{module}: {ast.unparse(node)}"
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and node.attr in ours
        and node.attr not in names[module]
        and ast.unparse(node.value) not in ("self", "draft", "cls", "super()")
    ]
    assert reached == []


def test_the_kernel_cache_sees_every_import():
    for module, origins in GRAPH.items():
        assert origins <= imported_modules(module)
