"""What the devices behind a driver have in common: their launches run after the call returns."""

import os
import threading
from abc import abstractmethod
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from codegen.recipe import Launch
from codegen.target import Target
from knn.arrays import Values
from knn.errors import ContextLostError, DeviceError, DeviceMemoryError
from knn.runtime.device import Buffer, Device, Event
from knn.runtime.probe import best_instructions
from knn.runtime.programs import Usage

EXCLUSIVE_MODE = "it is in exclusive mode, and another process holds it"
FORKED = (
    "its driver cannot be used in a process that was forked after the driver started; "
    "use multiprocessing's 'spawn' or 'forkserver' method"
)


class DriverContext(Protocol):
    """A driver's hold on a device. Every buffer's handle, and every event, names its `context`."""

    is_released: bool

    def __enter__(self) -> object:
        """Makes it the context to which this thread's calls go."""

    def __exit__(self, *failure: object) -> None: ...

    def write(self, allocation: Any, array: Values) -> float:
        """Copies an array to the device, beside any running kernels, and returns the seconds."""

    def read(self, allocation: Any, array: Values) -> float:
        """Copies from the device into an array, in the same way."""

    def has_died_of(self, error: Exception) -> bool:
        """Whether the error came from a kernel's fault, after which every call fails."""

    def release(self) -> None: ...


Context = TypeVar("Context", bound=DriverContext)


class QueuedDevice(Device, Generic[Context]):
    """A device that queues its launches. It is opened on first use, and again after a fault.

    An event has the methods `wait` and `seconds_if_ended`. Each thread waits for its own launches,
    and a failure is raised only in the thread that it belongs to.
    """

    driver_error: ClassVar[type[Exception]]  # what the driver's calls raise
    out_of_memory: ClassVar[tuple[str, ...]]  # the words with which they report a lack of memory

    def __init__(self, target: Target) -> None:
        self.target = replace(target, instructions=cache(lambda: best_instructions(self)))
        self.usage = Usage()
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._context: Context | None = None
        self._has_lost_context = False
        # Each thread's launches that are under way, with the buffers that they must keep alive.
        self._pending: defaultdict[int, deque[tuple[Event, object]]] = defaultdict(deque)

    def upload(self, array: Values) -> Buffer:
        buffer = self.empty(array.nbytes)
        self.refill(buffer, array)
        return buffer

    def output(self, array: Values) -> Buffer:
        return self.empty(array.nbytes)

    def refill(self, buffer: Buffer, array: Values) -> None:
        if array.size:
            with self._using(buffer.handle) as context:
                self.usage.transfer_s += context.write(buffer.handle, np.ascontiguousarray(array))
            self._account()

    def download(self, array: Values, buffer: Buffer, after: Event = None) -> None:
        if after is None:
            self.wait()
        else:
            self._wait_for(after)
        if array.size:
            with self._using(buffer.handle) as context:
                self.usage.transfer_s += context.read(buffer.handle, array)
            self._account()

    def wait(self) -> None:
        self._refuse_forked()
        if own := self._pending.get(threading.get_ident()):
            try:
                self._wait_for(own[-1][0])
            finally:
                self._account()

    @abstractmethod
    def _open(self) -> Context:
        """Makes a new context."""

    def _wait_for(self, event: Event) -> None:
        with self._using(event):
            event.wait()

    def _hold(self, event: Event, buffers: object) -> None:
        """Keeps a launch's buffers alive until this thread has seen it end."""
        self._pending[threading.get_ident()].append((event, buffers))

    def _account(self) -> None:
        """Counts the time of this thread's launches that have ended, and releases their buffers."""
        thread, failures = threading.get_ident(), []
        own = self._pending[thread]
        while own:
            try:
                if (seconds := self._seconds_if_ended(own[0][0])) is None:
                    return
                self.usage.kernel_s += seconds
            except DeviceError as error:
                failures.append(error)
            own.popleft()
        self._pending.pop(thread, None)
        if failures:
            raise failures[0]

    def _seconds_if_ended(self, event: Event) -> float | None:
        """Returns how long a launch took, or None while it runs. Raises if it has failed."""
        if event.context.is_released:  # the call that found the fault has raised it
            return 0
        with self._using(event):
            seconds: float | None = event.seconds_if_ended()
        return seconds

    def _check_group(self, launch: Launch, most: int) -> None:
        """Refuses a work-group that is too large for its kernel, which may need many registers.

        The device's limit is lowered, so that later variants keep within it.
        """
        if launch.group > most:
            self.target = replace(self.target, max_group=min(most, self.target.max_group))
            cause = f"takes only {most} work-items in a work-group, and not {launch.group}"
            raise DeviceError(f"{self.name}: {launch.program.label} {cause}")

    def _refuse_forked(self) -> None:
        if os.getpid() != self._process:  # the driver's threads are gone, and it would hang
            raise DeviceError(f"{self.name}: {FORKED}")

    @contextmanager
    def _using(self, *needed: Any) -> Iterator[Context]:
        """Encloses calls to the driver that need some memory or events, and translates errors."""
        self._refuse_forked()
        if any(each.context.is_released for each in needed):
            raise ContextLostError(f"{self.name}: its memory was lost when a kernel faulted")
        context = None
        try:
            with self._lock:
                context = self._context = self._context or self._open()
            with context:
                yield context
        except self.driver_error as error:
            raise self._error(error, context) from error

    def _error(self, error: Exception, context: Context | None) -> DeviceError:
        cause = str(error).partition(" - ")[0]  # pyopencl repeats it
        with self._lock:
            if context and not context.is_released and context.has_died_of(error):
                context.release()  # as NVIDIA's driver requires, with all that lives in it
                self._context, self._has_lost_context = None, True
                vars(self).pop("programs", None)
                self._pending.pop(threading.get_ident(), None)
        has_not_recovered = context is None and self._has_lost_context  # it did not open again
        if has_not_recovered or (context and context.is_released):
            fault = "a kernel faulted, or the watchdog of a display stopped it"
            outlook = "the card may not recover before this process ends"
            return ContextLostError(f"{self.name}: {fault} ({cause}), and {outlook}")
        lacks_memory = any(word in cause for word in self.out_of_memory)
        return (DeviceMemoryError if lacks_memory else DeviceError)(f"{self.name}: {cause}")
