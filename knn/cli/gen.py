"""`knn-gen`: show, build and tune the kernels for a shape. knn.cli.tools has its other commands."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from itertools import product
from typing import Any

import click
import numpy as np

from codegen import kernels as table
from codegen.emit import WholeProgram, whole_program
from codegen.family import Kernel
from codegen.program import TemplateError
from codegen.shape import Shape
from codegen.target import TARGETS
from knn.cli import options, tools
from knn.errors import BuildError, DeviceError, InputError, KnnError
from knn.limits import MAX_DIMENSIONS, MAX_NEIGHBOURS
from knn.metrics import metric_classes, metric_named
from knn.metrics.base import Metric
from knn.metrics.minkowski import Euclidean
from knn.plan import precompile, tuner
from knn.plan.planner import kernel_named
from knn.plan.tuned import preferred
from knn.runtime.cuda.ptx import AbsentCard
from knn.runtime.devices import Selection
from knn.search import variants
from knn.tasks.progress import ProgressBar

MOST_SHAPES = 10_000  # hours of building, and more than the cache holds
ON_NUMBERS = [name for name, kind in metric_classes().items() if not kind.takes_bits]

ptx_option = partial(click.option, "--ptx", metavar="ARCH", type=AbsentCard)
metric_option = click.option(
    "--metric", type=click.Choice(ON_NUMBERS), default=Euclidean.name, show_default=True
)


class Numbers(click.ParamType):  # type: ignore[type-arg]
    """Whole numbers and ranges of them, as in `3..8,16`."""

    name = "list"

    def __init__(self, largest: int) -> None:
        self.largest = largest

    def convert(self, value: Any, *where: Any) -> list[int]:
        numbers: list[int] = []
        for part in value.split(","):
            match = re.fullmatch(r" *([0-9]{1,18})(?:(?:\.\.|-)([0-9]{1,18}))? *", part)
            if not match:
                self.fail(f"{part!r} is neither a number nor a range like 3..30.", *where)
            first, last = int(match[1]), int(match[2] or match[1])
            if not 1 <= first <= last <= self.largest:
                self.fail(f"{part} must run upwards, within 1..{self.largest}.", *where)
            if len(numbers) + last - first >= MOST_SHAPES:
                self.fail(f"that is more than {MOST_SHAPES:,} numbers.", *where)
            numbers += range(first, last + 1)
        return numbers


class Commands(click.Group):
    """A group of commands that also prints the compiler's log when a build fails."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except TemplateError as error:
            raise KnnError(str(error)) from error
        except BuildError as error:
            if error.log:
                click.echo(error.log, err=True)
            raise


@click.group(cls=Commands, invoke_without_command=True, context_settings=options.SETTINGS)
@options.d(help="Dimensions.")
@options.k(help="Neighbours.")
@click.option("--emit", is_flag=True, help="Print the whole OpenCL program, and how to launch it.")
@ptx_option(help="Print the whole program as PTX for this architecture, such as sm_86.")
@options.kernel
@click.option("--target", type=click.Choice(list(TARGETS)), help="Emit for this kind of device.")
@options.device
@metric_option
@options.power
@options.version
@click.pass_context
def command(context: click.Context, /, metric: str, **given: Any) -> None:
    """Generate the kernels for D and K, build them into the cache and say where they lie.

    Without --kernel, that is all that `knn` may need for this shape. With --emit or --ptx, it
    is the brute force.
    """
    if name := context.invoked_subcommand:
        if any(given.values()) or metric != Euclidean.name:
            raise click.UsageError(f"Options go after `{name}`.")
        return
    if given["d"] is None or given["k"] is None:
        raise click.UsageError("Give --d and --k, or a command.")
    if given["target"] and (given["device"] or not given["emit"]):
        raise click.UsageError("--target goes with --emit, and in place of --device.")
    if given["ptx"] and (given["device"] or given["emit"]):
        raise click.UsageError("--ptx goes with neither --emit nor --device.")
    chosen, is_printed = metric_named(metric, given["p"]), given["emit"] or given["ptx"]
    if is_printed and not chosen.is_distance:
        raise InputError(f"{chosen.name} has no program of its own: it runs as Euclidean searches")
    shape = _searched(chosen, given["d"], given["k"])
    shape = replace(shape, k=given["k"]) if is_printed else shape  # a search may ask for more
    kernel = kernel_named(given["kernel"], shape.power)
    if card := given["ptx"]:
        click.echo(_ptx(kernel or table.brute_force(shape, card.target), shape, card), nl=False)
        return
    devices = Selection(given["device"]).for_kernel(kernel)
    if not given["emit"]:
        for built in precompile.for_shapes([shape], kernel, devices, _with_progress, None):
            click.echo("\n".join(built.binaries))
        return
    if not (given["target"] or devices.working):
        raise DeviceError(f"there is no device; give --target, one of {', '.join(TARGETS)}")
    target = TARGETS.get(given["target"]) or devices.best.target
    kernel = kernel or table.brute_force(shape, target)
    if target.kind == kernel.kind == "cpu" and not (given["target"] or given["kernel"]):
        click.echo("knn-gen: this is a CPU's kernel; for a GPU's, add --target nvidia", err=True)
    is_named = given["target"] is not None
    variant = kernel.default(shape, target) if is_named else preferred(kernel, shape, devices.best)
    click.echo(whole_program(kernel.name, variant, chosen.note), nl=False)


for tool in tools.job, tools.check, tools.kernels, tools.devices, tools.cache:
    command.add_command(tool)


def _ptx(kernel: Kernel, shape: Shape, card: AbsentCard) -> str:
    if kernel.kind != "gpu":
        raise click.UsageError(f"{kernel.name} is a CPU's kernel, and --ptx prints a GPU's.")
    source = whole_program(kernel.name, kernel.default(shape, card.target))
    return card.programs.get_uncached(WholeProgram(source)).decode()


@command.command()
@click.option("--d", type=Numbers(MAX_DIMENSIONS), help="Dimensions, as in 3..30.")
@click.option("--k", type=Numbers(MAX_NEIGHBOURS), help="Neighbours, as in 3,5,7.")
@options.device
@ptx_option(help="Build for cards of this architecture, such as sm_86. It needs no card.")
@metric_option
@options.power
def warm(d: list[int] | None, k: list[int] | None, ptx: AbsentCard | None, **given: Any) -> None:
    """Build the general tier, which serves every shape, and specialise the kernels for these."""
    if (d is None) != (k is None):
        raise click.UsageError("Give both --d and --k, or neither.")
    if d and k and len(d) * len(k) > MOST_SHAPES:
        raise click.UsageError(f"That is more than {MOST_SHAPES:,} shapes.")
    if ptx and given["device"]:
        raise click.UsageError("Give --ptx or --device, and not both.")
    chosen = metric_named(given["metric"], given["p"])
    wanted = [_searched(chosen, *pair) for pair in product(d or (), k or ())]
    if ptx:
        builds = iter([precompile.for_absent_card(wanted, ptx, _with_progress, chosen)])
    else:
        selection = Selection(given["device"])
        builds = precompile.for_shapes(wanted, None, selection, _with_progress, chosen)
    for built in builds:
        count, folder = len(built.binaries), os.path.dirname(built.binaries[0])
        click.echo(f"{count} programs ({built.new} new) for {built.device} in {folder}")


@contextmanager
def _with_progress(total: int) -> Iterator[Callable[[], object]]:
    with ProgressBar(total, "programs") as progress:
        yield lambda: progress.advance(1)


@command.command()
@options.d(required=True, help="Dimensions.")
@options.k(required=True, help="Neighbours.")
@options.kernel
@options.device
@metric_option
@options.power
def tune(
    d: int, k: int, kernel: str | None, device: str | None, metric: str, p: float | None
) -> None:
    """Find the fastest parameters for D and K on this device.

    Every candidate is built, checked against the reference and timed. One that is clearly
    faster than the default is stored in the cache, and `knn` then uses it. Without --kernel,
    all the kernels that `knn` may choose for this shape are tuned.
    """
    shape = _searched(metric_named(metric, p), d, k)
    named = kernel_named(kernel, shape.power)
    chosen = Selection(device).for_kernel(named).best
    for each in [named] if named else table.contenders(shape, chosen.target):
        if (count := len(tuner.candidates(each, shape, chosen))) == 1 and not named:
            continue
        with ProgressBar(count * (1 + tuner.ROUNDS), f"runs of {each.name}") as bar:
            search, step = partial(variants.timed, chosen), partial(bar.advance, 1)
            outcome = tuner.tune(each, shape, chosen, search, step)
        click.echo(f"{each.name} on {chosen.name}, {outcome.n:,} points by {outcome.q:,} queries:")
        _show(outcome)


def _show(outcome: tuner.Outcome) -> None:
    default, tried = outcome.trials[0], [trial.variant for trial in outcome.trials]
    # Only the parameters in which the candidates differ are shown.
    names = [f.name for f in fields(tried[0]) if len({getattr(v, f.name) for v in tried}) > 1]
    labels = [" ".join(f"{name}={getattr(each, name)}" for name in names) for each in tried]
    for label, trial in zip(labels, outcome.trials, strict=True):
        result = f"failed: {trial.fault}" if trial.fault else f"{1000 * trial.median:8.2f} ms"
        notes = "  default" if trial is default else ""
        notes += "  chosen" if trial is outcome.winner else ""
        padded = label.ljust(max(map(len, labels))) or "the only candidate"
        click.echo(f"  {padded}  {result}{notes}")
    click.echo(f"  stored in {outcome.path}")


def _searched(metric: Metric, d: int, k: int) -> Shape:
    """Returns the shape that a search of float32 rows first asks the kernels for."""
    metric.check(np.empty((0, d), np.float32), "points")
    return Shape(metric.columns(d), metric.width(d, k, metric.converts), metric.formula)
