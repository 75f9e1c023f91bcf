"""Fills the cache from several processes, since a driver compiles one program at a time."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue

from codegen.program import Program
from knn import cleanup
from knn.errors import DeviceError
from knn.runtime.device import Device
from knn.runtime.folders import own_folder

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
            _send(builder, program)
            if cause := _answer(builder):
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


@contextmanager
def built_meanwhile(device: Device, program: Program) -> Iterator[None]:
    """Tries to have a program in the cache when the block ends, if a core is free to build it."""
    if _cores() == 1 or own_folder() is None:
        yield
        return
    with _start(device, subprocess.DEVNULL) as builder, cleanup.on_abort(builder.kill):
        _send(builder, program)
        yield
        start = time.perf_counter()
        device.usage.compiled += _answer(builder) == ""
        device.usage.compile_s += time.perf_counter() - start


def serve(device: Device) -> None:
    """A builder's life: it reads a program, builds it, and answers with what went wrong."""
    answers = open(os.dup(1), "wb", buffering=0)  # noqa: SIM115
    os.dup2(2, 1)  # some drivers print
    while True:
        try:
            device.build(pickle.load(sys.stdin.buffer))
            answers.write(b"\n")
        except EOFError:
            os._exit(0)  # the parent waits, and tearing the driver down takes time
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


def _start(device: Device, stderr: int | None = None) -> subprocess.Popen[bytes]:
    pipe = subprocess.PIPE
    command = child_command(serve, device)
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=stderr, bufsize=0)


def _send(builder: subprocess.Popen[bytes], program: Program) -> None:
    assert builder.stdin
    with suppress(BrokenPipeError):
        builder.stdin.write(pickle.dumps(program))


def _answer(builder: subprocess.Popen[bytes]) -> str:
    """What went wrong with the program sent, if anything."""
    assert builder.stdout
    return (builder.stdout.readline().decode() or "the driver's compiler crashed").strip()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
