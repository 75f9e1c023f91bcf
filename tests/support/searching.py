"""Short ways into the search, below the public names."""

from codegen.kernels import kernels
from knn.formats.dataset import Method, from_job
from knn.metrics.minkowski import Minkowski
from knn.parallel.group import Group
from knn.plan.batch import Batch
from knn.points.snapshot import Snapshot
from knn.runtime.devices import Selection
from knn.search import variants
from knn.search.executor import Executor
from knn.search.prepared import PreparedSearch
from knn.search.resident import Resident
from knn.search.shard import Shard
from knn.stored import Stored
from knn.tasks.classify import Outputs, classify

KERNELS = {kernel.name: kernel for kernel in kernels()}


def search_for(points, *, p=None, device=None, **options):
    snapshot = Snapshot(Stored(points, Minkowski(p)))
    executor = Executor(points.shape[1], snapshot.metric.formula, Selection(device), **options)
    return PreparedSearch(executor, snapshot)


def placement_for(device, points, kernel=None, cap=None):
    """The points' placement on one device."""
    search = search_for(points, kernel=kernel, memory=cap, device=device.address)
    return Shard(search.executor.states[0], search.snapshot.segments)


def launch(device, variant, points, queries, on_progress=float):
    """The keys that one variant finds."""
    batch = Batch(queries, variant.shape, on_progress=on_progress)
    return variants.search(variant, Resident(device, points), batch)


def classify_job(source, destination, *, k=None, stats=None, **options):
    """What `knn IN OUT` does, in this process."""
    method = Method(Selection(is_for_one_job=True), **options)
    paths = Outputs(str(destination), stats=stats, inputs=[str(source)])
    classify(lambda: from_job(str(source), method.devices), method, k, paths, Group())
