"""The last step of a search: the launches. A module for each codegen.recipe.Launcher.

Each has a function `search(run, queries)`, and keeps nothing between calls. One that needs only a
single launch for a few queries also has `bind(run, most)`, which sets it up for many calls.
"""

from importlib import import_module
from types import ModuleType

from codegen.family import Family
from knn.arrays import Flags, Floats, Keys
from knn.plan.batch import Batch
from knn.runtime.device import Device
from knn.search.launchers.run import Run, Search
from knn.search.resident import Resident


def search(variant: Family, resident: Resident, batch: Batch) -> Keys:
    """The sorted keys of at least one query, for k <= n."""
    run = Run(variant, resident, batch.advance, batch.to_beat, batch.allowed, batch.is_continued)
    keys: Keys = _launcher(variant).search(run, batch.queries)
    return keys


def bind(variant: Family, resident: Resident, most: int) -> Search:
    """`search` for up to `most` queries, with all done ahead that can be."""

    def unbound(queries: Floats, to_beat: Keys | None, allowed: Flags | None) -> Keys:
        batch = Batch(queries, variant.shape, to_beat=to_beat, allowed=allowed)
        return search(variant, resident, batch)

    launcher, run = _launcher(variant), Run(variant, resident)
    bound: Search | None = launcher.bind(run, most) if hasattr(launcher, "bind") else None
    return bound or unbound


def timed(device: Device, variant: Family, points: Floats, queries: Floats) -> tuple[Keys, float]:
    """One search by itself: the keys, and the seconds of all launches, the layout's included."""
    before = device.usage.kernel_s
    keys = search(variant, Resident(device, points), Batch(queries, variant.shape))
    return keys, device.usage.kernel_s - before


def _launcher(variant: Family) -> ModuleType:
    return import_module(f"{__name__}.{variant.recipe.launcher.name.lower()}")
