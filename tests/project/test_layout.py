import inspect
import re
from collections import Counter

from tests.support.commands import ROOT


def test_no_folder_has_more_than_twelve_files():
    folders = ("framework", "libraries", "plugins", "tests", "docs", "benchmarks")
    files = (path for name in folders for path in (ROOT / name).rglob("*"))
    counted = (p for p in files if p.suffix in (".py", ".md") and not p.name.startswith("__"))
    sizes = Counter(str(path.parent.relative_to(ROOT)) for path in counted)
    assert len(sizes) > 40
    assert {folder: size for folder, size in sizes.items() if size > 12} == {}


def test_every_async_generator_is_closed_by_its_own_module():
    """One that a cancelled or failing loop abandons is left to the garbage collector."""
    closed = {}
    for folder in ("framework", "libraries", "plugins"):
        for path in (ROOT / folder).rglob("*.py"):
            source = path.read_text()
            for name in async_generators(compile(source, path, "exec")):
                if not re.search(rf"@asynccontextmanager\s+async def {name}\(", source):
                    closed[path.name, name] = re.search(rf"aclosing\((self\.)?{name}\b", source)
    assert closed
    assert [name for name, is_closed in closed.items() if not is_closed] == []


def async_generators(code):
    if code.co_flags & inspect.CO_ASYNC_GENERATOR:
        yield code.co_name
    for inner in filter(inspect.iscode, code.co_consts):
        yield from async_generators(inner)
