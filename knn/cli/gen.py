"""`knn-gen`: show and build kernels, and look after devices and the cache."""

import re
from collections.abc import Iterator
from importlib import import_module
from itertools import product
from typing import TYPE_CHECKING, Any

import click

from codegen.kernels import KERNELS
from codegen.program import Program
from codegen.shape import Shape
from codegen.target import TARGETS
from knn.cli import options
from knn.errors import DeviceError
from knn.limits import MAX_DIMENSIONS, MAX_NEIGHBOURS
from knn.metrics import POWERS, power_for
from knn.progress import Progress

if TYPE_CHECKING:
    from knn.runtime.device import Device

MOST_SHAPES = 10_000  # hours of building, and more than the cache holds


class Commands(click.Group):
    """Loads the tuner only when it is asked for."""

    def list_commands(self, context: click.Context) -> list[str]:
        return sorted([*self.commands, "tune"])

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        return import_module("knn.cli.tune").command if name == "tune" else self.commands.get(name)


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


metric = click.option(
    "--metric", type=click.Choice(list(POWERS)), default="euclidean", help="[default: euclidean]"
)
power = click.option("--p", type=float, help="The power of the metric minkowski.")


@click.group(cls=Commands, invoke_without_command=True, context_settings=options.SETTINGS)
@click.option("--d", type=click.IntRange(1, MAX_DIMENSIONS), metavar="D", help="Dimensions.")
@click.option("--k", type=click.IntRange(1, MAX_NEIGHBOURS), metavar="K", help="Neighbours.")
@click.option("--emit", is_flag=True, help="Print the OpenCL source instead of building it.")
@options.kernel
@click.option("--target", type=click.Choice(list(TARGETS)), help="Emit for this kind of device.")
@options.device
@metric
@power
@options.version
@click.pass_context
def command(
    context: click.Context,
    d: int | None,
    k: int | None,
    emit: bool,
    kernel: str | None,
    target: str | None,
    device: str | None,
    metric: str,
    p: float | None,
) -> None:
    """Generate the kernels for D and K, build them into the cache and say where they lie.

    Without --kernel, that is all that `knn` may need for this shape. With --emit, it is the
    brute force.
    """
    if name := context.invoked_subcommand:
        if any((d, k, emit, kernel, target, device, p, metric != "euclidean")):
            raise click.UsageError(f"Options go after `{name}`.")
        return
    if d is None or k is None:
        raise click.UsageError("Give --d and --k, or a command.")
    if target and (device or not emit):
        raise click.UsageError("--target goes with --emit, and in place of --device.")
    from knn.search import ahead

    shape = Shape(d, k, power_for(metric, p))
    if emit:
        click.echo(ahead.source(shape, kernel, target, device), nl=False)
    else:
        for built in ahead.build([shape], kernel, device, _watched):
            click.echo("\n".join(map(str, built.binaries)))


@command.command()
def kernels() -> None:
    """List the search kernels.

    Each is written for one kind of device, but runs on any and gives the same answer.
    """
    _table([(name, kernel.kind, kernel.summary) for name, kernel in KERNELS.items()])


@command.command()
def devices() -> None:
    """List the OpenCL devices, best first, and try each."""
    from knn.runtime import health
    from knn.runtime.devices import all_devices

    faults = [health.fault(device) for device in all_devices()]
    for number, (device, fault) in enumerate(zip(all_devices(), faults, strict=True)):
        click.echo(f"{number}  {device.target.kind}  {device.name}  ({_described(device)})")
        if fault:
            click.echo(f"   unusable: {fault}\n   to do: {health.remedy(fault)}")
    for fault in health.driver_faults():
        click.echo(f"-  {fault}")
    if all(faults):
        raise DeviceError(health.NONE_WORKS)


@command.command()
@click.option("--d", type=Numbers(MAX_DIMENSIONS), help="Dimensions, as in 3..30.")
@click.option("--k", type=Numbers(MAX_NEIGHBOURS), help="Neighbours, as in 3,5,7.")
@options.device
@metric
@power
def warm(
    d: list[int] | None, k: list[int] | None, device: str | None, metric: str, p: float | None
) -> None:
    """Build ahead all that `knn` may need for these shapes.

    Without --d and --k, only what does not depend on them is built.
    """
    if (d is None) != (k is None):
        raise click.UsageError("Give both --d and --k, or neither.")
    if d and k and len(d) * len(k) > MOST_SHAPES:
        raise click.UsageError(f"That is more than {MOST_SHAPES:,} shapes.")
    from knn.search import ahead

    shapes = [Shape(*pair, power_for(metric, p)) for pair in product(d or (), k or ())]
    for built in ahead.build(shapes, None, device, _watched):
        count, folder = len(built.binaries), built.binaries[0].parent
        click.echo(f"{count} programs ({built.new} new) for {built.device} in {folder}")


@command.command()
@click.argument("action", type=click.Choice(["list", "clear"]), default="list")
def cache(action: str) -> None:
    """List the cached binaries, or clear the user's own."""
    from knn.runtime import cache
    from knn.runtime.folders import cache_folders, own_folder

    if action == "clear":
        click.echo(f"removed {cache.clear()} binaries from {own_folder()}")
        return
    entries = cache.entries()
    for folder in cache_folders():
        here = [entry for entry in entries if entry.path.parent == folder]
        size = sum(entry.size for entry in here) / 2**20
        room = f"of {cache.CAPACITY >> 20} MiB" if folder == own_folder() else "MiB, read-only"
        click.echo(f"{folder}: {len(here)} binaries, {size:.1f} {room}")
        _table([(f"  {e.label}", f"{e.size >> 10:>5} KiB", e.device) for e in here])


def _watched(builds: Iterator[Program], total: int) -> Iterator[Program]:
    with Progress(total, "programs") as progress:
        for program in builds:
            progress.advance(1)
            yield program


def _described(device: "Device") -> str:
    memory = f"{device.memory / 2**30:.1f} GiB"
    return f"{device.cores} compute units, {memory}, {device.platform} {device.driver}"


def _table(rows: list[tuple[str, str, str]]) -> None:
    width = max((len(row[0]) for row in rows), default=0)
    for name, *rest in rows:
        click.echo("  ".join((name.ljust(width), *rest)))
