"""Finding, importing and checking plugins."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from types import UnionType

import pluggy

from ctingest._base.console import logger
from ctingest._base.errors import Error, UsageError, describe
from ctingest._base.text import suggest
from ctingest._config.settings import Option
from ctingest._contracts import hooks
from ctingest._plugin.command import Command
from ctingest._plugin.guard import Guard
from ctingest._plugin.manager import Plugin, Plugins, call_list_hook
from ctingest.disk import short_hash

HOOKS = tuple(name for name in vars(hooks) if name.startswith("ctingest_"))
_FIELDS: dict[str, tuple[type | UnionType, str]] = {
    "name": (str, "a string"),
    "help": (str | None, "a string"),
    "topics": (Collection, "a tuple of strings"),
    "hidden": (Collection, "a tuple of strings"),
}
_imported_versions: dict[Path, int] = {}
# The last result, since loading again would take longer than a lookup in the index.
_loaded: dict[object, Plugins] = {}


@contextmanager
def load_plugins(named: Sequence[str] = (), off: Sequence[str] = ()) -> Iterator[Plugins]:
    """The installed plugins and the `named` ones. A broken one is an error only if it is named."""
    key = (_state_of_path(), tuple(off))
    if not named and (cached := _loaded.get(key)):
        yield cached
        return
    with _load_all(named, off) as plugins:
        if not (named or plugins.broken):
            _loaded.clear()
            _loaded[key] = plugins
        yield plugins


def _state_of_path() -> tuple[object, ...]:
    """It changes when a distribution is installed or removed."""
    state = []
    for folder in sys.path:
        with suppress(OSError):
            stat = os.stat(folder or ".")
            state.append((stat.st_ino, stat.st_mtime_ns))
    return tuple(state)


@contextmanager
def _load_all(named: Sequence[str], off: Sequence[str]) -> Iterator[Plugins]:
    manager = pluggy.PluginManager("ctingest")
    manager.add_hookspecs(hooks)
    entries = sorted(entry_points(group="ctingest"), key=lambda entry: (entry.name, entry.value))
    installed = [(entry.name, entry) for entry in entries]
    counts = Counter(name for name, _ in installed)
    aliases = {entry.value: name for name, entry in installed} | {name: name for name in counts}
    preferred, turned_off = ({aliases.get(name, name) for name in each} for each in (named, off))
    for name in sorted(turned_off - counts.keys() - preferred):
        raise UsageError(f"--no-plugin: no plugin is called {name}", remedy=suggest(name, counts))
    # Each read of a distribution's name parses its metadata again.
    origins = {d: f"{d.name} {d.version}" for d in {entry.dist for _, entry in installed} if d}
    listed = []
    for name, entry in installed:
        origin = origins[entry.dist] if entry.dist else entry.value
        if name in turned_off:
            listed.append(Plugin(name, origin, off=True))
        elif counts[name] > 1:
            problem = "another installed plugin has the same name; uninstall one of them"
            listed.append(Plugin(name, origin, problem=problem))
        else:
            listed.append(_load(manager, name, origin, entry.load))
    modules = sorted(preferred - counts.keys() - turned_off)
    with _on_python_path([_folder_of(name) for name in modules]):
        listed += (_load(manager, n, "module", partial(_import, n, counts)) for n in modules)
        for plugin in listed:
            if plugin.problem and plugin.name in preferred:
                raise UsageError(f"plugin {plugin.name} cannot be used: {plugin.problem}")
        yield Plugins(manager, listed, frozenset(preferred))


def _load(
    manager: pluggy.PluginManager, name: str, origin: str, load: Callable[[], object]
) -> Plugin:
    try:
        module = load()
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        logger.debug("plugin %s fails to import:", name, exc_info=error)
        problem = f"it fails to import ({describe(error)}); fix it (-v shows the traceback)"
        return Plugin(name, origin, problem=problem)
    if mistake := next(_mistakes(manager, module), None):
        return Plugin(name, origin, problem=mistake)
    try:
        manager.register(module, name)
        _check_declarations(manager, name)
    except (pluggy.PluginValidationError, ValueError, Error) as error:
        if manager.has_plugin(name):
            manager.unregister(name=name)
        return Plugin(name, origin, problem=" ".join(str(error).split()))
    hooks = {caller.name for caller in manager.get_hookcallers(module) or ()}
    return Plugin(name, origin, tuple(h.removeprefix("ctingest_") for h in HOOKS if h in hooks))


def _check_declarations(manager: pluggy.PluginManager, plugin: str) -> None:
    """Every command line needs the options and the commands, so a wrong one would stop them all."""
    guard = Guard(plugin)
    for role, kind in (("options", Option), ("commands", Command)):
        what = f"an item from ctingest_{role}"
        for hook in getattr(manager.hook, f"ctingest_{role}").get_hookimpls():
            for item in call_list_hook(hook, role, {}) if hook.plugin_name == plugin else ():
                guard.expect(item, kind, what)
                for field, (types, expected) in _FIELDS.items():
                    if not isinstance(value := getattr(item, field, ""), types):
                        raise guard.wrong_result(f"`{field}` in {what}", value, expected)


def _mistakes(manager: pluggy.PluginManager, module: object) -> Iterator[str]:
    """Mistakes that pluggy accepts, and that would leave a hook without effect."""
    for name, function in inspect.getmembers(module, inspect.isroutine):
        marks = manager.parse_hookimpl_opts(module, name)
        if marks is None:
            if name in HOOKS:
                yield f"{name} is not marked as a hook; put @ctingest.hookimpl above it"
        elif (marks.get("specname") or name) not in HOOKS:
            if not marks.get("optionalhook"):
                yield f"there is no hook {name}; {suggest(name, HOOKS)}"
        elif inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            yield f"{name} is `async def`; hooks only return objects, so use a plain `def`"
        elif marks.get("wrapper") or marks.get("hookwrapper"):
            yield f"{name} is a wrapper; return an object instead, and prefer it with --plugin"


def _is_file(name: str) -> bool:
    """`pkg.py` could also be a submodule, if there is no such file."""
    return os.sep in name or (name.endswith(".py") and os.path.exists(name))


def _folder_of(name: str) -> str:
    return str(Path(os.path.expanduser(name)).absolute().parent) if _is_file(name) else os.getcwd()


@contextmanager
def _on_python_path(folders: Sequence[str]) -> Iterator[None]:
    """For the length of the command, so that its workers can import the plugins too."""
    sys.path.extend(folders)
    try:
        yield
    finally:
        # The last occurrence, since the folder may have been on the path already.
        for folder in folders:
            with suppress(ValueError):
                del sys.path[-1 - sys.path[::-1].index(folder)]


def _import(name: str, installed: Collection[str]) -> object:
    importlib.invalidate_caches()  # a notebook may have written the file a moment ago
    if _is_file(name):
        return _import_file(Path(os.path.expanduser(name)).absolute())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        remedy = suggest(name, installed, "give a plugin's name, a module or a .py file")
        raise UsageError(f"--plugin: no plugin or module is called {name}", remedy=remedy) from None


def _import_file(path: Path) -> object:
    """Under its own name, by which workers can import it, unless another module has that name."""
    if not (path.is_file() and path.suffix == ".py"):
        raise UsageError(f"--plugin: {path} is not a .py file", remedy="check the path")
    is_plain_name = "." not in path.stem and path.stem != "__main__"
    found = importlib.util.find_spec(path.stem) if is_plain_name else None
    if found and found.origin == str(path):
        # A notebook may have edited it since the last call.
        if _imported_versions.get(path, version := path.stat().st_mtime_ns) != version:
            sys.modules.pop(path.stem, None)
            Path(importlib.util.cache_from_source(str(path))).unlink(missing_ok=True)
        _imported_versions[path] = version
        return importlib.import_module(path.stem)
    name = f"ctingest_plugin_{short_hash(str(path))}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
