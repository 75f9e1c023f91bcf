"""Runs the GPU kernels' contract on Mesa's Rusticl, a second real compiler for GPUs.

Rusticl runs on the CPU here, but calls itself a GPU and has buffers and queues of its own.
"""

import os
import subprocess
import sys

import click

from bench import gpu_check, report
from knn.runtime.devices import Selection


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.option("--library", default="libRusticlOpenCL.so.1", show_default=True)
@click.argument("options", nargs=-1, metavar="[PYTEST_OPTIONS]")
def main(library: str, options: tuple[str, ...]) -> None:
    os.environ.update(
        OCL_ICD_VENDORS=library, RUSTICL_ENABLE="llvmpipe", RUSTICL_DEVICE_TYPE="gpu",
        KNN_DEVICE="auto",
    )  # fmt: skip
    devices = Selection().working
    if [device.target.kind for device in devices if device.platform == "rusticl"] != ["gpu"]:
        raise click.ClickException(
            "Rusticl offers no GPU here. Debian 13 has one that does: apt install mesa-opencl-icd"
        )
    print(f"Checking {devices[0].name} (Rusticl {devices[0].driver})", flush=True)
    sys.exit(subprocess.call([*gpu_check.SUITE, *options], cwd=report.ROOT))


if __name__ == "__main__":
    main()
