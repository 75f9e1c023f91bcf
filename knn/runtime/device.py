"""One OpenCL device: its programs, buffers and launches."""

import atexit
import functools
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.program import Program
from codegen.recipe import Launch
from knn.arrays import aligned_empty
from knn.errors import DeviceError, DeviceMemoryError
from knn.runtime import cache, pocl, traits
from knn.runtime.contexts import MAYBE_FATAL, OUT_OF_MEMORY, ZERO, is_alive, open_context
from knn.runtime.opencl import cl
from knn.runtime.programs import Programs, Usage, compiler_identity

Buffer = cl.Buffer
Event = cl.Event
Argument = Buffer | int | float | np.generic | None  # None is a null pointer
Sizes = tuple[int, ...]
SCALARS: dict[type, Any] = {int: np.int32, float: np.float32}  # what Python's are passed as

FILL_BYTES = 1 << 30  # at a time; NVIDIA's driver has hung on 2 GiB


class Device:
    """A device, opened on first use. Any thread may call any method.

    Every OpenCL failure leaves as a DeviceError. `probe` names its integer instructions.
    """

    def __init__(self, handle: cl.Device, address: str, probe: Callable[["Device"], str]) -> None:
        self.handle = handle
        self.address = address  # "platform:device", as PYOPENCL_CTX counts them
        self.name = handle.name.strip()
        self.platform = handle.platform.name.strip()
        self.driver = handle.driver_version.strip()
        instructions = functools.cache(lambda: probe(self))
        self.target = replace(traits.target_of(handle), instructions=instructions)
        self.cores = handle.max_compute_units
        self.memory, self.max_buffer = traits.memory_of(handle)
        self.shares_memory = self.target.kind == "cpu"
        self.usage = Usage()
        self.identity = compiler_identity(handle)
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._has_lost_context = False
        # Each thread's launches under way, with their arguments: a CPU works on the arrays behind
        # them. A failure is raised only in the thread that it belongs to.
        self._pending: defaultdict[int, deque[tuple[Event, object]]] = defaultdict(deque)

    def build(self, program: Program, *, afresh: bool = False) -> None:
        """Loads or compiles a program. `afresh` goes past every cache, to try the compiler."""
        with self._using():
            (self._programs.compile if afresh else self._programs.get)(program)

    def has(self, program: Program) -> bool:
        """Whether a program can be launched without compiling."""
        with self._using():
            return program in self._programs

    def cached(self, program: Program) -> Path | None:
        """Where a sound binary of the program lies."""
        found = cache.load(cache.entry_name(program, self.identity))
        return found[0] if found else None

    def empty(self, size: int) -> Buffer:
        """A buffer of `size` bytes that only kernels use."""
        if self.shares_memory:  # NumPy asks for huge pages, and reports a failure at once
            try:
                return self.output(aligned_empty((self._checked(size),), np.uint8))
            except MemoryError:
                raise DeviceMemoryError(f"{self.name}: no room for {size >> 20:,} MiB") from None
        with self._using():
            return Buffer(self._context, cl.mem_flags.READ_WRITE, self._checked(size))

    def zeros(self, size: int) -> Buffer:
        """A buffer of `size` zero bytes, for the launches that follow."""
        return self._fill_with_zeros(self.empty(size))

    def upload(self, array: NDArray[Any]) -> Buffer:
        """A read-only buffer with the array's content. A CPU reads the array in place.

        The copy has its own queue, so it overlaps kernels that are already running.
        """
        array = np.ascontiguousarray(array)
        if self.shares_memory and array.size:
            return self._in_place(array, cl.mem_flags.READ_ONLY)
        buffer = self.empty(array.nbytes)
        if array.size:
            self._copy(buffer, array, [])
        return buffer

    def output(self, array: NDArray[Any]) -> Buffer:
        """A buffer for kernels to fill, which `download` then brings into `array`."""
        if self.shares_memory and array.size:
            return self._in_place(array, cl.mem_flags.READ_WRITE)
        return self.empty(array.nbytes)

    def download(self, array: NDArray[Any], buffer: Buffer, after: Event | None = None) -> None:
        """Fills `array` once the launch `after` has ended, or else once all launches have."""
        if after is None:
            self.wait()
        if array.size:
            self._copy(array, buffer, [after] if after else [])

    def launch(self, launch: Launch, /, **values: Argument) -> Event:
        """Queues a kernel. `values` hold all that the launch names, and may hold more."""
        with self._using():
            kernel = self._programs.kernel(launch.program, launch.function)
            self._refuse_lost(values.values())
            arguments = set_arguments(kernel, launch, values)
            event = cl.enqueue_nd_range_kernel(self._queue, kernel, *geometry(launch, values))
            self._pending[threading.get_ident()].append((event, arguments))
            self._queue.flush()
        return event

    def own_kernel(self, launch: Launch) -> tuple[cl.Kernel, cl.CommandQueue]:
        """A kernel whose arguments no other launch sets, and the queue to launch it on."""
        with self._using():
            return cl.Kernel(self._programs.get(launch.program), launch.function), self._queue

    def keep(self, event: Event, memory: object) -> None:
        """Holds on to what a launch works on, until it has ended."""
        with self._using():
            self._pending[threading.get_ident()].append((event, memory))

    @functools.cached_property
    def works_in_place(self) -> bool:
        """Whether a buffer and its array are one, with no copy between. OpenCL need not say."""
        array = aligned_empty((4096,), np.uint8)
        array[:] = 1
        self._fill_with_zeros(self.output(array))
        self.wait()
        return not array.any()

    def wait(self) -> None:
        """Returns when this thread's launches have ended. Other threads may go on meanwhile."""
        with self._using():
            own = self._pending.get(threading.get_ident())
            last = own[-1][0] if own else None
        if last:
            try:
                with self.translating():
                    last.wait()
            finally:
                self._account()

    def _fill_with_zeros(self, buffer: Buffer) -> Buffer:
        with self._using():
            for first in range(0, buffer.size, FILL_BYTES):
                size = min(FILL_BYTES, buffer.size - first)
                event = cl.enqueue_fill_buffer(self._queue, buffer, ZERO, first, size)
                self.keep(event, buffer)
        return buffer

    def _account(self) -> None:
        """Counts this thread's launches that have ended, and lets go of their buffers."""
        worst = 0  # an event's status is negative after a failure
        with self._using():
            own = self._pending[thread := threading.get_ident()]
            while own and own[0][0].command_execution_status <= 0:
                event, _ = own.popleft()
                worst = min(worst, event.command_execution_status)
                self.usage.kernel_s += 0 if worst else seconds(event)
            if not own:
                del self._pending[thread]
        if worst:
            names = (name for name, code in vars(cl.status_code).items() if code == worst)
            raise self._error(f"a kernel failed: {next(names, worst)}")

    def _drain(self, queue: cl.CommandQueue) -> None:
        """An interrupted search leaves a launch running, on memory that Python is about to free."""
        with suppress(DeviceError), self.translating():
            queue.finish()

    @functools.cached_property
    def _context(self) -> cl.Context:
        return open_context(self.handle, self.name)

    @functools.cached_property
    def _programs(self) -> Programs:
        if pocl.mistakes_processor(self.driver, self.handle.version, self.target.width):
            raise DeviceError(f"{self.name}: cannot build: {pocl.TOO_OLD}")
        return Programs(self._context, self.usage, self.name)

    @functools.cached_property
    def _queue(self) -> cl.CommandQueue:
        atexit.register(self._drain, queue := self._new_queue())
        return queue

    @functools.cached_property
    def _copy_queue(self) -> cl.CommandQueue:
        return self._queue if self.shares_memory else self._new_queue()

    def _new_queue(self) -> cl.CommandQueue:
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(self._context, properties=profiling)

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self.translating(), self._lock:
            yield

    @contextmanager
    def translating(self) -> Iterator[None]:
        check_process(self._process)
        try:
            yield
        except cl.Error as error:
            raise self._error(str(error).partition(" - ")[0]) from error  # pyopencl repeats it

    def _error(self, cause: str) -> DeviceError:
        if any(code in cause for code in MAYBE_FATAL) and self._context_is_dead():
            self._forget_context()
            fault = "a kernel faulted, or the watchdog of a display stopped it"
            return DeviceError(f"{self.name}: {fault} ({cause})")
        kind = DeviceMemoryError if any(code in cause for code in OUT_OF_MEMORY) else DeviceError
        return kind(f"{self.name}: {cause}")

    def _context_is_dead(self) -> bool:
        with self._lock:
            context = vars(self).get("_context")
            return not is_alive(context) if context else self._has_lost_context

    def _forget_context(self) -> None:
        """The next use opens another."""
        with self._lock:
            for name in ("_context", "_programs", "_queue", "_copy_queue"):
                vars(self).pop(name, None)
            self._pending.pop(threading.get_ident(), None)
            self._has_lost_context = True

    def _refuse_lost(self, values: Iterable[object]) -> None:
        for value in values if self._has_lost_context else ():
            if isinstance(value, Buffer) and value.context != self._context:
                raise DeviceError(f"{self.name}: its memory was lost when a kernel faulted")

    def _checked(self, size: int) -> int:
        if size > self.max_buffer:
            raise DeviceMemoryError(f"{self.name}: no buffer can hold {size >> 20:,} MiB")
        return max(size, 1)

    def _in_place(self, array: NDArray[Any], access: int) -> Buffer:
        self._checked(array.nbytes)
        with self._using():
            return Buffer(self._context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=array)

    def _copy(self, destination: Any, source: Any, after: list[Event]) -> None:
        with self._using():
            self._refuse_lost((destination, source))
            queue = self._copy_queue
        with self.translating():
            event = cl.enqueue_copy(queue, destination, source, wait_for=after)
            event.wait()  # a blocking write may return before the other queue can see its data
        with self._using():
            self.usage.transfer_s += seconds(event)
            self._account()


def set_arguments(kernel: cl.Kernel, launch: Launch, values: Mapping[str, Argument]) -> object:
    """Returns them, for whoever must keep them alive."""
    arguments = [values[name] for name in launch.arguments.split()]
    for index, value in enumerate(arguments):
        scalar = SCALARS.get(type(value))
        kernel.set_arg(index, scalar(value) if scalar else value)
    return arguments


def geometry(launch: Launch, values: Mapping[str, Argument]) -> tuple[Sizes, Sizes]:
    """The work-items of the launch, and of a work-group."""
    group = (launch.group, 1)[: len(launch.groups)]
    items = (count.given(values) * size for count, size in zip(launch.groups, group, strict=True))
    return tuple(items), group


def check_process(started_in: int) -> None:
    """OpenCL's threads do not survive a fork, so a child that used it would wait for ever."""
    if os.getpid() != started_in:
        raise DeviceError(
            "OpenCL cannot be used in a process that was forked after it started; "
            "use multiprocessing's 'spawn' or 'forkserver' method"
        )


def seconds(event: Event) -> float:
    ask: Callable[[Any], Any] = event.get_profiling_info
    return float(ask(cl.profiling_info.END) - ask(cl.profiling_info.START)) * 1e-9
