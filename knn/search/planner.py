"""Chooses the kernel for a search, from its sizes, the device and a look at the data."""

from typing import TYPE_CHECKING, Any, NamedTuple, cast

from codegen import ladder
from codegen.shape import EUCLIDEAN, Shape
from codegen.target import Target
from knn.arrays import Floats
from knn.search.costs import LEAF, Cost, Costs
from knn.search.driver import Drivers
from knn.search.tuning import preferred

if TYPE_CHECKING:
    from codegen.filter import Coded
    from knn.search.drivers.coded import CodedDriver
    from knn.search.look import Look

TRIFLE = 3e-3  # seconds of work that are not worth a kernel of their own
NOTHING = 1e-4  # nor are these, however often they come
FEW_QUERIES = 256  # do not earn a new look at the data
RETURNS = 100  # times that a caller who has come back with few queries is expected to do so


class Plan(NamedTuple):
    kernel: str
    reason: str


class Option(NamedTuple):
    seconds: float
    note: str


def brute_force(shape: Shape, target: Target) -> str:
    """The kernel that is never a bad choice."""
    return ladder.brute_force(shape) if target.kind == "gpu" else "simd"


def possible_kernels(shape: Shape, target: Target) -> list[str]:
    """Every kernel that a Planner may choose for this shape, whatever the data."""
    return [brute_force(shape, target), _tree(target), *_filters(shape, target), "naive"]


def _tree(target: Target) -> str:
    return "tree-gpu" if target.kind == "gpu" else "tree"


def _filters(shape: Shape, target: Target) -> list[str]:
    """Those that may pay. Without integer instructions, floats are the fastest codes."""
    if shape.power != EUCLIDEAN or shape.d < 6:
        return []
    if target.kind == "gpu":
        return ["filter-gpu"] if shape.d >= 48 and target.isa == "ptx" else []
    coded = {"x86": ["filter8", "filter16"], "arm": ["filter8", "filter32"]}
    projected = [f"project{size}" for size in (64, 128) if shape.d >= 3 * size]
    return [*coded.get(target.isa, ["filter32"]), *projected]


class Planner:
    """Plans the searches of one set of points.

    What a kernel must prepare is weighed against all the queries so far and to come. So an
    Index that is asked one query at a time builds its tree for the second.
    """

    def __init__(self, drivers: Drivers) -> None:
        self._drivers = drivers
        self._device = drivers.device
        self._points = drivers.points
        self._served = 0
        self._prepared: set[str] = set()
        self._recent: dict[tuple[Shape, int], tuple[int, Plan]] = {}  # and until when it holds

    def plan(self, queries: Floats, shape: Shape, expected: int) -> Plan:
        q = len(queries)
        volume = self._served + max(q, expected)
        returning = self._served > 0 and max(q, expected) <= FEW_QUERIES
        self._served += q
        key = shape, q.bit_length()
        until, plan = self._recent.get(key, (0, None))
        if plan is None or volume > until or not returning:
            plan = self._choose(queries, shape, volume / q, returning)
            self._recent[key] = 2 * volume * returning, plan
            self._prepared.add(plan.kernel)
        return plan

    def _choose(self, queries: Floats, shape: Shape, repeats: float, returning: bool) -> Plan:
        """`repeats` is the number of such searches that will share what is prepared."""
        target = self._device.target
        costs = Costs(target, self._device.cores, shape, len(self._points), len(queries))
        naive = costs.naive().searching
        if naive < NOTHING or naive * repeats < TRIFLE:
            return Plan("naive", "the job is too small to gain from a kernel of its own")
        repeats *= RETURNS if returning else 1

        def seconds(name: str, cost: Cost) -> float:
            return cost.searching + (name not in self._prepared) * cost.preparing / repeats

        plain, tree = brute_force(shape, target), _tree(target)
        options = {plain: Option(costs.brute_force(plain).searching, "nothing prunes enough")}
        floors = {name: seconds(name, costs.any_filter()) for name in _filters(shape, target)}
        if options[plain].seconds < min([seconds(tree, costs.tree(LEAF)), *floors.values()]):
            return Plan(plain, "there are too few queries to pay for a tree or for codes")

        from knn.search.look import Look

        look = Look(self._points, queries)
        visited = _visited(look, shape)
        note = f"a query needs about {visited:,.0f} of the {costs.n:,} points"
        options[tree] = Option(seconds(tree, costs.tree(visited)), note)

        # Judging a filter takes time too, so only those that could win are judged, in the
        # order of what they promise.
        kernels = {
            name: cast("Coded", preferred(name, shape, self._device))
            for name, floor in floors.items()
            if floor < min(options.values()).seconds
        }
        promised = {
            name: seconds(name, costs.filter(kernel, _likely_survivors(kernel, look)))
            + 2 * costs.coding(kernel) / repeats
            for name, kernel in kernels.items()
        }
        for name in sorted(promised, key=promised.__getitem__):
            if 1.1 * promised[name] > min(options.values()).seconds:
                break
            kernel = kernels[name]
            coding = cast("CodedDriver[Any]", self._drivers.for_kernel(kernel)).coding(kernel)
            passed, lost = look.through(coding, shape.k, kernel.most_survivors(costs.n))
            note = f"its bound leaves about {passed:,.0f} of the {costs.n:,} points"
            options[name] = Option(seconds(name, costs.filter(kernel, passed, lost)), note)
        return _best(options)


def _best(options: dict[str, Option]) -> Plan:
    (kernel, best), *others = sorted(options.items(), key=lambda item: item[1])
    ratios = ", ".join(f"{name} {other.seconds / best.seconds:.1f}×" for name, other in others)
    return Plan(kernel, f"{best.note}; expected of the others: {ratios} its time")


def _visited(look: "Look", shape: Shape) -> float:
    """The points in the leaves that a query's ball touches: those within a leaf's reach of it."""
    return float(look.within(look.radius(shape.k) + look.radius(LEAF)).mean()) + LEAF


def _likely_survivors(kernel: "Coded", look: "Look") -> float:
    """Before any coding: a projection shortens distances by a share, and so widens the ball."""
    if not kernel.components:
        return kernel.shape.k
    widening = 1.05 + 13 * look.unexplained / kernel.components**0.5
    return float(kernel.shape.k * widening ** min(look.dimension, 99))
