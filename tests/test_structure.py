"""The rules of the source tree that import-linter cannot express."""

import ast
from collections import defaultdict

from support import ROOT

SOURCE = ROOT / "src" / "simshift"
TREES = {path.relative_to(SOURCE): ast.parse(path.read_text()) for path in SOURCE.rglob("*.py")}


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def private_names(tree):
    """Return the private names that a module defines, and those that it takes from other objects."""
    defined, used = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.Attribute):
            is_own = isinstance(node.value, ast.Name) and node.value.id == "self"
            (defined if is_own else used).add(node.attr)
        elif isinstance(node, ast.ImportFrom) and node.module != "simshift":
            used.update(alias.name for alias in node.names)
    return set(filter(is_private, defined)), set(filter(is_private, used))


def test_no_module_uses_a_private_name_of_another_package():
    # `_legacy` must know the private attributes of old pickles.
    names = {path: private_names(tree) for path, tree in TREES.items() if path.stem != "_legacy"}
    homes = defaultdict(set)
    for path, (defined, _) in names.items():
        for name in defined:
            homes[name].add(path.parts[0])
    foreign = [
        (str(path), name)
        for path, (_, used) in names.items()
        for name in used
        if homes[name] and path.parts[0] not in homes[name]
    ]
    assert foreign == []


def test_only_one_module_imports_mujoco_batch():
    importers = {
        str(path)
        for path, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom | ast.Import) and "mujoco.batch" in ast.unparse(node)
    }
    assert importers == {"backends/mujoco/versions/batches.py"}
