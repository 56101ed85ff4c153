"""The layout's rules that import-linter cannot state. See docs/architecture.md."""

import ast
from pathlib import Path

import pytest

import sciuq

SOURCE = Path(sciuq.__file__).parent
FILES = {path.relative_to(SOURCE): ast.parse(path.read_bytes()) for path in SOURCE.rglob("*.py")}
UPSTREAM = {Path("upstream.py"), Path("nn/upstream.py")}
NAMED_TUPLE = {"_asdict", "_fields", "_make", "_replace"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name != "_"


def imports(tree):
    """Each imported name, with the module that it comes from, as a list of parts."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def past_the_door(path, tree):
    """The imports from another package that are private, or name a module behind its door."""
    for parts in imports(tree):
        if parts[0] == "sciuq" and parts[1:2] != [path.parts[0]]:
            inner = len(parts) > 2 and SOURCE.joinpath(*parts[1:3]).with_suffix(".py").exists()
            if inner or any(map(is_private, parts)):
                yield f"{path}: {'.'.join(parts)}"


def test_packages_come_in_by_each_others_front_doors():
    assert [fault for item in FILES.items() for fault in past_the_door(*item)] == []


@pytest.mark.parametrize(
    "line", ["from sciuq.data.grid import Grid", "from sciuq.data import grid", "import sciuq._x"]
)
def test_that_check_sees_a_way_round_the_door(line):
    assert list(past_the_door(Path("store/writing.py"), ast.parse(line)))


def test_private_names_of_other_packages_stay_in_two_files():
    """A private attribute may be read only within the package that defines one of that name."""
    defined = {}
    for path, tree in FILES.items():
        names = defined.setdefault(path.parts[0], set())
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                names.add(node.name)
            elif isinstance(node, ast.Attribute | ast.Name) and isinstance(node.ctx, ast.Store):
                names.add(node.attr if isinstance(node, ast.Attribute) else node.id)
    faults = []
    for path in FILES.keys() - UPSTREAM:
        faults += [
            f"{path}: {parts}" for parts in imports(FILES[path]) if any(map(is_private, parts))
        ]
        for node in ast.walk(FILES[path]):
            is_foreign = isinstance(node, ast.Attribute) and is_private(node.attr)
            if is_foreign and node.attr not in defined[path.parts[0]] | NAMED_TUPLE:
                faults.append(f"{path}:{node.lineno}: {node.attr}")
    # earth2studio's documented base class gives its models this one.
    assert [fault for fault in faults if "_default_create_iterator" not in fault] == []


def test_modules_have_plain_names_and_few_are_loose():
    assert [path for path in FILES if any(map(is_private, path.with_suffix("").parts))] == []
    assert len([path for path in FILES if len(path.parts) == 1]) <= 7


def test_every_warning_has_a_class_of_sciuqs():
    plain = [
        path
        for path, tree in FILES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "warnings.warn"
    ]
    assert plain == []
