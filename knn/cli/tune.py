"""`knn-gen tune`."""

from typing import TYPE_CHECKING

import click

from codegen.shape import Shape
from knn.cli import options
from knn.cli.gen import metric, power
from knn.errors import DeviceError
from knn.limits import MAX_DIMENSIONS, MAX_NEIGHBOURS
from knn.metrics import power_for

if TYPE_CHECKING:
    from knn.search.tuner import Outcome


@click.command("tune")
@click.option(
    "--d", type=click.IntRange(1, MAX_DIMENSIONS), required=True, metavar="D", help="Dimensions."
)
@click.option(
    "--k", type=click.IntRange(1, MAX_NEIGHBOURS), required=True, metavar="K", help="Neighbours."
)
@options.kernel
@options.device
@metric
@power
def command(
    d: int, k: int, kernel: str | None, device: str | None, metric: str, p: float | None
) -> None:
    """Find the fastest parameters for D and K on this device.

    Every candidate is built, checked against the reference and timed. One that is clearly
    faster than the default is stored in the cache, and `knn` then uses it. Without --kernel,
    all the kernels that `knn` may choose for this shape are tuned.
    """
    from tqdm import tqdm

    from knn.runtime.devices import choices
    from knn.runtime.health import NONE_WORKS
    from knn.search import tuner
    from knn.search.engine import check_kernel
    from knn.search.planner import possible_kernels

    shape = Shape(d, k, power_for(metric, p))
    check_kernel(kernel, shape)
    if not choices(device):
        raise DeviceError(NONE_WORKS)
    chosen = choices(device)[0]
    for name in [kernel] if kernel else possible_kernels(shape, chosen.target):
        if not kernel and len(tuner.candidates(name, shape, chosen)) == 1:
            continue
        total = tuner.steps(name, shape, chosen)
        with tqdm(desc=name, total=total, unit="run", leave=False, disable=None) as bar:
            outcome = tuner.tune(name, shape, chosen, bar.update)
        click.echo(f"{name} on {chosen.name}, {outcome.n:,} points by {outcome.q:,} queries:")
        _show(outcome)


def _show(outcome: "Outcome") -> None:
    from knn.search.tuner import parameters

    default, kernels = outcome.trials[0], [trial.kernel for trial in outcome.trials]
    labels = [parameters(kernel, kernels) for kernel in kernels]
    for label, trial in zip(labels, outcome.trials, strict=True):
        result = f"failed: {trial.fault}" if trial.fault else f"{1000 * trial.median:8.2f} ms"
        notes = "  default" * (trial is default) + "  chosen" * (trial is outcome.winner)
        click.echo(f"  {label:<{max(map(len, labels))}}  {result}{notes}")
    click.echo(f"  stored in {outcome.path}")
