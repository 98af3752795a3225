"""Which columns of a table are indexed, and how their values are read."""

from dataclasses import dataclass
from typing import Self

from ctingest.jobs import Job, Recipe
from ctingest_search.index.keys import COLUMNS


@dataclass(frozen=True)
class IndexedColumns:
    origins: dict[str, str]
    """As the manifest has them."""
    recipe: Recipe
    """It gives those columns, the key, and `seen` if the table has it."""

    @classmethod
    def of(cls, job: Job) -> Self:
        names = [name for name in (*COLUMNS, "seen") if job.recipe_for(name)]
        recipe = job.recipe_for("source_url", "cert_index", *names)
        assert recipe is not None
        plugins = {derivation.column.name: derivation.plugin for derivation, _ in recipe.steps}
        return cls({name: plugins.get(name, "") for name in names if name in COLUMNS}, recipe)
