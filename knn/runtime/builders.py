"""Fills the cache from several processes, since a driver compiles one program at a time."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue

from codegen.program import Program
from knn import cleanup
from knn.errors import DeviceError
from knn.runtime.device import Device

MOST_BUILDERS = 16  # each holds a compiler, of some hundred megabytes


def build_all(device: Device, programs: Sequence[Program]) -> Iterator[Program]:
    """Builds the programs into the cache, and yields each when it is there."""
    count = min(len(programs), _cores(), MOST_BUILDERS)
    if count <= 1:
        for program in programs:
            device.build(program)
            yield program
        return

    idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()

    def build(program: Program) -> Program:
        builder = idle.get()
        try:
            if cause := _ask(builder, program):
                raise DeviceError(cause)
        finally:
            idle.put(builder)
        return program

    with ExitStack() as stack:
        for _ in range(count):
            builder = stack.enter_context(_start(device))
            stack.enter_context(cleanup.on_abort(builder.kill))
            idle.put(builder)
        yield from stack.enter_context(ThreadPoolExecutor(count)).map(build, programs)


def serve(device: Device) -> None:
    """A builder's life: it reads a program, builds it, and answers with what went wrong."""
    answers = open(os.dup(1), "wb", buffering=0)  # noqa: SIM115
    os.dup2(2, 1)  # some drivers print
    while True:
        try:
            device.build(pickle.load(sys.stdin.buffer))
            answers.write(b"\n")
        except EOFError:
            return
        except DeviceError as error:
            answers.write(f"{error}\n".encode())


def child_command(function: Callable[[Device], None], device: Device) -> list[str]:
    """The words that call a function on this device in a new process."""
    code = (
        f"import sys; sys.path[:] = {sys.path!r}\n"
        f"from {function.__module__} import {function.__name__} as function\n"
        "from knn.runtime.devices import choices\n"
        f"function(choices({device.address!r})[0])"
    )
    return [sys.executable, "-c", code]


def _start(device: Device) -> subprocess.Popen[bytes]:
    command = child_command(serve, device)
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)


def _ask(builder: subprocess.Popen[bytes], program: Program) -> str:
    assert builder.stdin and builder.stdout
    try:
        builder.stdin.write(pickle.dumps(program))
        answer = builder.stdout.readline()
    except BrokenPipeError:
        answer = b""
    return answer.decode().strip() if answer else f"the driver crashed building {program.label}"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
