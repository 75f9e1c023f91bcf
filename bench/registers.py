"""Compiles the default GPU kernels for NVIDIA, and prints registers, local memory and spills.

It needs no GPU: clang and libclc make PTX, and NVIDIA's ptxas assembles it. The driver has
another front end, so take the figures as a guide. The exit status is 1 if a kernel keeps any
private data in memory for d and k up to 32.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path
from typing import Any, NamedTuple

import click

from bench.timing import markdown, save
from codegen.kernels import kernels
from codegen.program import Program
from codegen.shape import Shape
from codegen.target import TARGETS

SPILL_FREE = 32  # the largest d and k that must not spill
SHAPES = ((3, 5), (8, 16), (32, 32), (128, 100))
# One entry of `ptxas -v`.
FIGURES = re.compile(
    r"entry function '(?P<function>\w+)'.*?(?P<stack>\d+) bytes stack frame, "
    r"(?P<spills>\d+) bytes spill stores.*?Used (?P<registers>\d+) registers(?P<rest>[^\n]*)",
    re.DOTALL,
)


class Usage(NamedTuple):
    """What one kernel function takes. All but the registers are bytes."""

    function: str
    registers: int
    local: int  # of a work-group
    spills: int  # registers that did not fit
    stack: int  # private arrays that did not become registers, and the spills


class Tools(NamedTuple):
    clang: str
    libclc: str
    ptxas: str


def find_tools() -> Tools:
    folders = [os.environ.get("PATH", ""), "/usr/local/cuda/bin"]
    folders += [found for root in sys.path for found in glob(f"{root}/nvidia/*/bin")]
    clang = shutil.which("clang-15") or shutil.which("clang")
    libclc = next(iter(glob("/usr/*/clc/nvptx64--nvidiacl.bc")), None)
    ptxas = shutil.which("ptxas", path=os.pathsep.join(folders))
    if not (clang and libclc):
        raise click.ClickException("clang or libclc is missing: apt install clang-15 libclc-15")
    if not ptxas:
        raise click.ClickException("ptxas is missing: pip install nvidia-cuda-nvcc")
    return Tools(clang, libclc, ptxas)


def to_ptx(source: str) -> str:
    tools = find_tools()
    return _run(
        tools.clang, "-x", "cl", "-cl-std=CL1.2", "-O3", "-w", "-target", "nvptx64-nvidia-nvcl",
        "-march=sm_70", "-Xclang", "-finclude-default-header", "-Xclang", "-mlink-builtin-bitcode",
        "-Xclang", tools.libclc, "-S", "-", "-o", "-", source=source,
    ).stdout  # fmt: skip


def assemble(ptx: str, architecture: str) -> list[Usage]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.ptx")
        path.write_text(ptx)
        command = find_tools().ptxas, "-v", f"-arch={architecture}", str(path), "-o", f"{path}.o"
        log = _run(*command).stderr
    usages = []
    for match in FIGURES.finditer(log):
        local = re.search(r"(\d+) bytes smem", match["rest"])
        registers, spills, stack = (int(match[name]) for name in ("registers", "spills", "stack"))
        usages.append(
            Usage(match["function"], registers, int(local[1]) if local else 0, spills, stack)
        )
    if len(usages) != ptx.count(".entry "):
        raise click.ClickException(f"cannot read the figures that ptxas printed:\n{log}")
    return usages


def measure(shapes: Iterable[Shape], architecture: str) -> list[dict[str, Any]]:
    """A row for each function of each default GPU kernel. One that is shared appears once."""
    programs: dict[str, tuple[str, Shape, Program]] = {}
    for shape in shapes:
        for kernel in kernels("gpu"):
            for program in kernel.default(shape, TARGETS["nvidia"]).programs:
                programs.setdefault(program.identity, (kernel.name, shape, program))
    sources = [program.render() for _, _, program in programs.values()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda source: assemble(to_ptx(source), architecture), sources)
    return [
        {"kernel": name, "d": shape.d, "k": shape.k, **usage._asdict()}
        for (name, shape, _), usages in zip(programs.values(), results, strict=True)
        for usage in usages
    ]


def spilling(rows: list[dict[str, Any]]) -> list[str]:
    """The functions that use memory for private data where they must not."""
    return [
        f"{row['kernel']} {row['function']} at d = {row['d']}, k = {row['k']}"
        for row in rows
        if max(row["d"], row["k"]) <= SPILL_FREE and (row["spills"] or row["stack"])
    ]


def table(record: dict[str, Any]) -> str:
    """The function that does each kernel's search, by shape."""
    figures = record["figures"]
    cells: dict[str, dict[str, str]] = {}
    for row in figures["rows"]:
        if row["function"] in ("search", "mark"):
            cell = f"{row['registers']} / {row['local']:,} / {row['spills']}"
            cells.setdefault(f"`{row['kernel']}`", {})[f"d = {row['d']}, k = {row['k']}"] = cell
    shapes = list(dict.fromkeys(shape for line in cells.values() for shape in line))
    lines = [[name, *(line.get(shape, "same") for shape in shapes)] for name, line in cells.items()]
    return (
        f"{markdown(['kernel', *shapes], lines)}\n\n"
        "Registers of a work-item / bytes of local memory / bytes spilled, "
        f"from {figures['tools']} for {figures['architecture']}. "
        f"Compiled on {record['device']}; nothing was run."
    )


def _run(*command: str, source: str | None = None) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"{command[0]} failed:\n{done.stderr}")
    return done


@click.command(help=__doc__)
@click.option(
    "--shape", "shapes", type=(click.IntRange(1), click.IntRange(1)), multiple=True, metavar="D K"
)
@click.option("--arch", default="sm_86", show_default=True, help="The architecture for ptxas.")
@click.option("--keep", is_flag=True, help="Keep the figures for docs/gpu.md.")
def main(shapes: tuple[tuple[int, int], ...], arch: str, keep: bool) -> None:
    rows = measure([Shape(d, k) for d, k in shapes or SHAPES], arch)
    for line in (rows[0], *(row.values() for row in rows)):
        print("{:<11}{:>5}{:>5}  {:<12}{:>10}{:>8}{:>8}{:>8}".format(*line))
    if keep:
        tools = find_tools()
        release = re.findall(r"release ([\d.]+)", _run(tools.ptxas, "--version").stdout)[0]
        names = f"{Path(tools.clang).name} and ptxas {release}"
        save("registers", {"tools": names, "architecture": arch, "rows": rows})
    if faults := spilling(rows):
        raise click.ClickException(f"private data in memory: {'; '.join(faults)}")


if __name__ == "__main__":
    main()
