"""Short ways into the search, below the public names."""

from codegen.kernels import kernels
from knn.metrics import Metric
from knn.parallel.group import Group
from knn.plan.batch import Batch
from knn.runtime.devices import Selection
from knn.search import launchers
from knn.search.engine import Engine
from knn.search.exact import ExactSearch
from knn.search.resident import Resident
from knn.tasks.classify import Outputs, classify
from knn.tasks.dataset import from_job
from knn.tasks.loading import Method

KERNELS = {kernel.name: kernel for kernel in kernels()}


def engine_for(points, *, p=None, device=None, **options):
    return Engine(points, Metric("minkowski", p), Selection(device), **options)


def search_for(points, *, p=None, **options):
    return ExactSearch(points, Metric("minkowski", p), Selection(), **options)


def launch(device, variant, points, queries, advance=float):
    """The keys that one variant finds."""
    batch = Batch(queries, variant.shape, advance=advance)
    return launchers.search(variant, Resident(device, points), batch)


def classify_job(source, destination, *, k=None, stats=None, **options):
    """What `knn IN OUT` does, in this process."""
    method = Method(Selection(), **options)
    paths = Outputs(str(destination), stats=stats, inputs=[str(source)])
    classify(lambda: from_job(str(source), method.devices), method, k, paths, Group())
