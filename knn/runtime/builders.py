"""Fills the cache from several processes, since a driver compiles one program at a time."""

import json
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from operator import methodcaller

from codegen.program import Program
from knn.errors import BuildError, DeviceError
from knn.runtime import cards, cleanup
from knn.runtime.device import Device
from knn.runtime.devices import Selection
from knn.runtime.environment import cores
from knn.runtime.folders import own_folder

MOST_BUILDERS = 16  # each holds a compiler, of some hundred megabytes


def build_all(device: Device, programs: Sequence[Program]) -> Iterator[Program]:
    """Builds the programs into the cache, and yields each when it is there."""
    count = min(len(programs), cores(), MOST_BUILDERS)
    if count <= 1 or _takes_one_process(device):
        for program in programs:
            device.build(program)
            yield program
        return

    from concurrent.futures import ThreadPoolExecutor
    from queue import SimpleQueue

    idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()

    def build(program: Program) -> Program:
        builder = idle.get()
        try:
            _send(builder, program)
            if fault := _answer(builder):
                raise fault
        finally:
            idle.put(builder)
        return program

    with ExitStack() as stack:
        for _ in range(count):
            builder = stack.enter_context(start_child(device))
            stack.enter_context(cleanup.on_abort(builder.kill))
            idle.put(builder)
        yield from stack.enter_context(ThreadPoolExecutor(count)).map(build, programs)


@contextmanager
def built_meanwhile(device: Device, program: Program) -> Iterator[None]:
    """Tries to have a program in the cache when the block ends, if a core is free to build it."""
    if cores() == 1 or own_folder() is None or _takes_one_process(device):
        yield
        return
    with start_child(device, subprocess.DEVNULL) as builder, cleanup.on_abort(builder.kill):
        _send(builder, program)
        yield
        start = time.perf_counter()
        device.usage.compiled += _answer(builder) is None
        device.usage.compile_s += time.perf_counter() - start


def start_child(device: Device, stderr: int | None = None) -> subprocess.Popen[bytes]:
    """A process that reads pickled functions, and calls each with the same device.

    It answers each with a line, for `fault_in`.
    """
    command, pipe = python_command(__name__, f"serve({device.address!r})"), subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=stderr, bufsize=0)


def python_command(module: str, call: str) -> list[str]:
    """The command that makes a call in one of our modules, from any folder."""
    path = list(map(os.path.abspath, sys.path))
    code = f"import sys; sys.path[:] = {path!r}; import {module}; {module}.{call}"
    return [sys.executable, "-c", code]


def serve(address: str) -> None:
    answers = open(os.dup(1), "wb", buffering=0)  # noqa: SIM115
    os.dup2(2, 1)  # some drivers print
    device = Selection(address).best
    while True:
        try:
            pickle.load(sys.stdin.buffer)(device)
            answers.write(b"\n")
        except EOFError:
            os._exit(0)  # the parent waits, and tearing the driver down takes time
        except DeviceError as error:
            answers.write(f"{json.dumps([str(error), getattr(error, 'log', None)])}\n".encode())


def fault_in(answer: bytes) -> DeviceError | None:
    """What went wrong in a child, if anything."""
    if not answer.strip():
        return None
    message, log = json.loads(answer)
    if log is None:
        return DeviceError(message)
    (fault := BuildError(message)).log = log
    return fault


def _takes_one_process(device: Device) -> bool:
    return device.target.isa == "ptx" and not cards.are_shared()


def _send(builder: subprocess.Popen[bytes], program: Program) -> None:
    assert builder.stdin
    with suppress(BrokenPipeError):
        builder.stdin.write(pickle.dumps(methodcaller("build", program)))


def _answer(builder: subprocess.Popen[bytes]) -> DeviceError | None:
    assert builder.stdout
    line = builder.stdout.readline()
    return fault_in(line) if line else DeviceError("the driver's compiler crashed")
