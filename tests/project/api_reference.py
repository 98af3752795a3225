"""Prints the API reference from the docstrings: `python -m tests.project.api_reference`."""

import ast
import importlib
import inspect
import sys
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

FRAMEWORK = [
    "commands",
    "coverage",
    "disk",
    "jobs",
    "monitoring",
    "notes",
    "results",
    "testing",
    "values",
    "worker",
]
MODULES = [
    "ctingest",
    *(f"ctingest.{name}" for name in FRAMEWORK),
    "ctingest_search.results",
    "ctingest_watch.results",
    "ctingest_ct_source.results",
    "ctingest_catalog.results",
    "ctingest_delta_sink.seam",
]
INTRODUCTION = """\
# API reference

This page is generated from the docstrings of the public names. docs/compatibility.md says which of
them keep working in later releases.
"""


@dataclass(frozen=True)
class Definition:
    name: str
    signature: str
    doc: str | None
    members: tuple["Definition", ...] = ()


def definitions(body):
    """The functions, classes and variables of a module or a class, each with its docstring."""
    for node, following in pairwise([*body, None]):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield Definition(node.name, signature(node), ast.get_docstring(node))
        elif isinstance(node, ast.ClassDef):
            bases = ", ".join(map(ast.unparse, node.bases))
            heading = f"class {node.name}({bases})" if bases else f"class {node.name}"
            members = tuple(m for m in definitions(node.body) if is_public(m.name))
            yield Definition(node.name, heading, ast.get_docstring(node), members)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            is_documented = isinstance(following, ast.Expr)
            doc = inspect.cleandoc(following.value.value) if is_documented else None
            kind = f": {ast.unparse(node.annotation)}" if isinstance(node, ast.AnnAssign) else ""
            yield Definition(name, name + kind, doc)


def is_public(name):
    return name == "__call__" or (name.isidentifier() and not name.startswith(("_", "test_")))


def signature(function):
    decorators = set(map(ast.unparse, function.decorator_list))
    result = ast.unparse(function.returns)
    if decorators & {"property", "cached_property"}:
        return f"{function.name}: {result}"
    parameters = ast.unparse(function.args).removeprefix("self").removeprefix("cls")
    prefix = "async " if isinstance(function, ast.AsyncFunctionDef) else ""
    suffix = ", a context manager" if any("contextmanager" in d for d in decorators) else ""
    return f"{prefix}{function.name}({parameters.removeprefix(', ')}) -> {result}{suffix}"


def find(module, name):
    """Follows imports to the module that defines the name."""
    tree = ast.parse(Path(sys.modules[module].__file__).read_text())
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return find(node.module, name)
    found = next(each for each in definitions(tree.body) if each.name == name)
    if name == "DeltaLog":  # its other members are those of the protocol that it implements
        described = {member.name for member in find(module, "TransactionLog").members}
        return replace(found, members=tuple(m for m in found.members if m.name not in described))
    return found


def public(module):
    names = importlib.import_module(module).__all__
    current = sorted(names, key=lambda name: (name.lower(), name))
    return [find(module, name) for name in current]


def one_line(doc):
    return " ".join(doc.split())


def page():
    lines = [INTRODUCTION]
    for module in MODULES:
        summary = importlib.import_module(module).__doc__.splitlines()[0]
        lines += [f"## `{module}`", "", summary, ""]
        for item in public(module):
            lines.append(f"- **`{item.name}`**{details(item)}")
            lines += (f"  - `{m.signature}`: {one_line(m.doc)}" for m in item.members)
        lines.append("")
    return "\n".join(lines)


def details(item):
    is_bare = item.signature in (item.name, f"class {item.name}")
    return f"{'' if is_bare else f', `{item.signature}`'}: {one_line(item.doc)}"


if __name__ == "__main__":
    print(page())
