"""`knn-gen`: show and build kernels, make and judge jobs, and look after devices and the cache."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any

import click

from codegen import kernels as table
from codegen.emit import WholeProgram, whole_program
from codegen.family import Kernel
from codegen.program import TemplateError
from codegen.shape import Shape
from codegen.target import TARGETS
from knn.cli import jobs, options, shapes, tune
from knn.errors import BuildError, DeviceError, KnnError
from knn.limits import MAX_DIMENSIONS, MAX_NEIGHBOURS
from knn.metrics import metric_named
from knn.metrics.minkowski import Euclidean
from knn.plan import precompile
from knn.plan.planner import kernel_named
from knn.plan.tuned import preferred
from knn.runtime import cache as binaries
from knn.runtime import health
from knn.runtime.cuda.ptx import AbsentCard
from knn.runtime.devices import Selection
from knn.runtime.folders import cache_folders, own_folder
from knn.runtime.listing import all_devices
from knn.tasks.progress import ProgressBar

MOST_SHAPES = 10_000  # hours of building, and more than the cache holds

ptx_option = partial(click.option, "--ptx", metavar="ARCH", type=AbsentCard)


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
@shapes.metric_option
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
    shaped = shapes.measured if given["emit"] or given["ptx"] else shapes.searched
    chosen = metric_named(metric, given["p"])
    shape = shaped(chosen, given["d"], given["k"])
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


def _ptx(kernel: Kernel, shape: Shape, card: AbsentCard) -> str:
    if kernel.kind != "gpu":
        raise click.UsageError(f"{kernel.name} is a CPU's kernel, and --ptx prints a GPU's.")
    source = whole_program(kernel.name, kernel.default(shape, card.target))
    return card.programs.get_uncached(WholeProgram(source)).decode()


for subcommand in jobs.job, jobs.check, tune.command:
    command.add_command(subcommand)


@command.command()
def kernels() -> None:
    """List the search kernels.

    Each is written for one kind of device, but gives the same answer on any. A GPU's
    kernel does not run on `native`.
    """
    _table([(kernel.name, kernel.kind, kernel.summary) for kernel in table.kernels()])


@command.command()
def devices() -> None:
    """List the devices, best first, and try each."""
    faults = [health.fault(device) for device in all_devices()]
    for number, (device, fault) in enumerate(zip(all_devices(), faults, strict=True)):
        size = f"{device.cores} compute units, {device.memory / 2**30:.1f} GiB"
        described = f"{device.name}  ({size}, {device.platform} {device.driver})"
        click.echo(f"{number}  {device.target.kind}  {described}")
        if fault:
            click.echo(f"   unusable: {fault}\n   to do: {health.remedy(fault)}")
    for fault in health.driver_faults():
        click.echo(f"-  {fault}")
    if all(faults):
        raise DeviceError(Selection("auto").why_none)


@command.command()
@click.option("--d", type=Numbers(MAX_DIMENSIONS), help="Dimensions, as in 3..30.")
@click.option("--k", type=Numbers(MAX_NEIGHBOURS), help="Neighbours, as in 3,5,7.")
@options.device
@ptx_option(help="Build for cards of this architecture, such as sm_86. It needs no card.")
@shapes.metric_option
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
    wanted = [shapes.searched(chosen, *pair) for pair in product(d or (), k or ())]
    if ptx:
        builds = iter([precompile.for_absent_card(wanted, ptx, _with_progress, chosen)])
    else:
        selection = Selection(given["device"])
        builds = precompile.for_shapes(wanted, None, selection, _with_progress, chosen)
    for built in builds:
        count, folder = len(built.binaries), os.path.dirname(built.binaries[0])
        click.echo(f"{count} programs ({built.new} new) for {built.device} in {folder}")


@command.command()
@click.argument("action", type=click.Choice(["list", "clear"]), default="list")
def cache(action: str) -> None:
    """List the cached binaries, or clear the user's own."""
    if action == "clear":
        click.echo(f"removed {binaries.clear()} binaries from {own_folder()}")
        return
    capacity = binaries.CAPACITY_BYTES >> 20
    for folder in cache_folders():
        here = binaries.entries(folder)
        size = sum(len(entry.binary) for entry in here) / 2**20
        room = f"of {capacity} MiB" if folder == own_folder() else "MiB, read-only"
        click.echo(f"{folder}: {len(here)} binaries, {size:.1f} {room}")
        _table([(f"  {e.label}", f"{len(e.binary) >> 10:>5} KiB", e.device) for e in here])


@contextmanager
def _with_progress(total: int) -> Iterator[Callable[[], object]]:
    with ProgressBar(total, "programs") as progress:
        yield lambda: progress.advance(1)


def _table(rows: list[tuple[str, str, str]]) -> None:
    width = max((len(row[0]) for row in rows), default=0)
    for name, *rest in rows:
        click.echo("  ".join((name.ljust(width), *rest)))
