"""Options that several commands share."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from knn import __version__
from knn.errors import InputError
from knn.limits import MAX_DIMENSIONS, MAX_NEIGHBOURS
from knn.plan.budget import byte_count
from knn.plan.planner import kernel_named
from knn.system import log

SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


def _be_verbose(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted:
        log.logger().setLevel("INFO")


def _checked_by(check: Callable[[str], object]) -> Callable[..., Any]:
    """Makes a callback for an option, which reports `check`'s InputError as a usage error."""

    def callback(context: click.Context, option: click.Parameter, value: str | None) -> Any:
        try:
            return None if value is None else check(value)
        except InputError as error:
            raise click.BadParameter(f"{error}.") from None

    return callback


def _text_encoding(name: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(), name).encoding
    except LookupError:
        cause = f"there is no encoding {name!r}; examples are cp1250 and shift_jis"
        raise InputError(cause) from None


header = click.option(
    "--header/--no-header",
    default=None,
    help="Whether a text table's first row names its columns. If not, they are 0, 1, 2 and so on.",
)
encoding = click.option(
    "--encoding",
    metavar="NAME",
    callback=_checked_by(_text_encoding),
    help="The encoding of text that is not Unicode, such as cp1250.",
)
na = click.option(
    "--na",
    metavar="TEXT",
    multiple=True,
    help="How a text table spells a missing value, in place of NA, ? and the like; repeatable.",
)
look_alikes = click.option(
    "--look-alikes",
    type=click.Choice(["merge", "keep"]),
    help="Whether labels or categories like Cat and cat are one, or stay two.",
)
device = click.option(
    "--device",
    metavar="SPEC",
    help="cpu, gpu, or a number or part of a name from `knn-gen devices`. A list such as 0,1, "
    "or all, shares the work. [env: KNN_DEVICE]",
)
memory = click.option(
    "--memory",
    metavar="SIZE",
    callback=_checked_by(byte_count),
    help="Hold at most this much of the job at a time, such as 512M or 2G, and stream the rest.",
)
mpi = click.option("--mpi", is_flag=True, help="Share the job among the ranks of mpiexec or srun.")
split = click.option(
    "--split",
    type=click.Choice(["queries", "points"]),
    help="What --mpi divides among the ranks. [default: chosen from the job]",
)
kernel = click.option(
    "--kernel",
    metavar="NAME",
    callback=_checked_by(lambda name: kernel_named(name) and name),
    help="A kernel from `knn-gen kernels`, in place of the planner's choice.",
)
d = partial(click.option, "--d", type=click.IntRange(1, MAX_DIMENSIONS), metavar="D")
k = partial(click.option, "--k", type=click.IntRange(1, MAX_NEIGHBOURS), metavar="K")
count = partial(click.option, type=click.IntRange(1), metavar="K")  # of neighbours
file = partial(click.option, metavar="FILE")
stats = file("--stats", help="Write the device, the kernel and times as JSON.")
power = click.option("--p", type=float, help="The power of the metric minkowski.")
verbose = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_be_verbose,
    help="Say what was chosen and why, on standard error.",
)
version = click.version_option(__version__, message="%(prog)s %(version)s")
