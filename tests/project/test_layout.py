from collections import Counter

from tests.support.commands import ROOT


def test_no_folder_has_more_than_twelve_files():
    folders = ("framework", "libraries", "plugins", "tests", "docs", "benchmarks")
    files = (path for name in folders for path in (ROOT / name).rglob("*"))
    counted = (p for p in files if p.suffix in (".py", ".md") and not p.name.startswith("__"))
    sizes = Counter(str(path.parent.relative_to(ROOT)) for path in counted)
    assert len(sizes) > 40
    assert {folder: size for folder, size in sizes.items() if size > 12} == {}
