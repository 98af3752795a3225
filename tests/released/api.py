"""Describes the Python API in plain data, so that two releases can be compared."""

import dataclasses
import importlib
import inspect

import ctingest

FRAMEWORK = ("coverage", "disk", "jobs", "monitoring", "results", "testing", "values", "worker")
MODULES = (
    "ctingest",
    *(f"ctingest.{name}" for name in FRAMEWORK),
    *(f"ctingest_{name}.results" for name in ("catalog", "ct_source", "search", "watch")),
    "ctingest_delta_sink.seam",
)
# Outside `ctingest`: the names that the docs mention, and the types that those hand out.
OTHER_NAMES = {
    "ctingest_ct_source.leaf": ["rebuild"],
    "ctingest_demo.log": ["LoopbackLog", "Request"],
    "ctingest_demo.server": ["Reply"],
}


def public_objects():
    """Each public object, by its dotted path."""
    names = {module: importlib.import_module(module).__all__ for module in MODULES} | OTHER_NAMES
    return {
        f"{module}.{name}": getattr(importlib.import_module(module), name)
        for module in names
        for name in names[module]
    }


def describe(value):
    if inspect.isclass(value):
        return {
            "bases": [base.__name__ for base in value.__mro__[1:] if base.__module__ == "builtins"],
            "constructor": _constructor(value),
            "members": {name: _member(value, name) for name in _member_names(value)},
        }
    if inspect.isroutine(value):
        return _function(value)
    is_constant = isinstance(value, str | bytes) and value is not ctingest.__version__
    return {"value": repr(value)} if is_constant else {}


def _constructor(cls):
    is_ours = inspect.isfunction(cls.__init__) and not getattr(cls, "_is_protocol", False)
    return _function(cls.__init__) if is_ours else None


def _member_names(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("ctingest")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    operators = {"__and__", "__or__", "__sub__", "__len__", "__enter__", "__call__", "__getitem__"}
    return sorted(name for name in names if not name.startswith("_") or name in operators)


def _member(cls, name):
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    value = None if name in {field.name for field in fields} else getattr(cls, name, None)
    return _function(value) if inspect.isfunction(value) or inspect.ismethod(value) else {}


def _function(function):
    parameters = inspect.signature(function).parameters.values()
    return {
        "async": inspect.iscoroutinefunction(function),
        "parameters": [[p.name, p.kind.name, _default(p)] for p in parameters],
    }


def _default(parameter):
    return None if parameter.default is parameter.empty else repr(parameter.default)
