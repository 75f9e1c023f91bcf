"""The third step of a search: the launches. A module for each codegen.recipe.Launcher.

Each has a function `search(run, queries)`, and keeps nothing between calls.
"""

from importlib import import_module

from codegen.family import Family
from knn.arrays import Floats, Keys
from knn.plan.batch import Batch
from knn.runtime.device import Device
from knn.search.launchers.run import Run
from knn.search.resident import Resident


def search(variant: Family, resident: Resident, batch: Batch) -> Keys:
    """The sorted keys of at least one query, for k <= n."""
    launcher = import_module(f"{__name__}.{variant.recipe.launcher.name.lower()}")
    keys: Keys = launcher.search(Run(variant, resident, batch.advance), batch.queries)
    return keys


def timed(device: Device, variant: Family, points: Floats, queries: Floats) -> tuple[Keys, float]:
    """One search by itself: the keys, and the seconds of all launches, the layout's included."""
    before = device.usage.kernel_s
    keys = search(variant, Resident(device, points), Batch(queries, variant.shape))
    return keys, device.usage.kernel_s - before
