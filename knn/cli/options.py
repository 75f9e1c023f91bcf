"""Options that several commands share."""

import logging

import click

from codegen.kernels import KERNELS
from knn import __version__

SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


def _be_verbose(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted:
        logging.getLogger("knn").setLevel(logging.INFO)


device = click.option(
    "--device",
    metavar="SPEC",
    help="cpu, gpu, or a number or part of a name from `knn-gen devices`. [env: KNN_DEVICE]",
)
kernel = click.option(
    "--kernel",
    type=click.Choice(list(KERNELS)),
    metavar="NAME",
    help="A kernel from `knn-gen kernels`, in place of the planner's choice.",
)
verbose = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_be_verbose,
    help="Say what was chosen and why, on standard error.",
)
version = click.version_option(__version__, message="%(prog)s %(version)s")
