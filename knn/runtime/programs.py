"""One device's programs: taken from the cache, or compiled and saved there."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from threading import Lock
from time import perf_counter
from typing import Generic, TypeVar

from codegen.program import Program, TemplateError
from knn.errors import BuildError, DeviceError
from knn.runtime import cache
from knn.system.cores import cores
from knn.system.forks import new_lock

MOST_COMPILERS = 16  # at once; each takes some hundred megabytes

Loaded = TypeVar("Loaded")  # a program that is ready to be launched


class Usage:
    """What a device has done in this process."""

    compiled = 0
    compile_s = kernel_s = transfer_s = 0.0


class CompilerError(Exception):
    """A compiler has refused a source. `status` is shown if the `log` names no error."""

    def __init__(self, status: str, log: str) -> None:
        self.status, self.log = status, log


class Programs(ABC, Generic[Loaded]):
    """One device's compiled programs. It is thread-safe. A subclass supplies the compiler."""

    compiles_in_parallel = False
    companions: tuple[Program, ...] = ()  # needed by every launch, and built with the first

    def __init__(self, device: str, compiler: str, usage: Usage) -> None:
        self._device, self._compiler, self._usage = device, compiler, usage
        self._ready: dict[str, Loaded] = {}
        self._locks: dict[str, Lock] = {}
        self._counted_until = 0.0

    def __contains__(self, program: Program) -> bool:
        """Whether the program is loaded or cached, and so needs no compiling."""
        return program.identity in self._ready or self.cached(program) is not None

    def get(self, program: Program) -> Loaded:
        if program.identity not in self._ready:
            with self._locks.setdefault(program.identity, new_lock()):
                if not self._load_cached(program):
                    self._ready[program.identity] = self._from_source(program)
        return self._ready[program.identity]

    def build(self, programs: Iterable[Program], done: Callable[[], object] = lambda: None) -> None:
        """Makes the programs ready, several at once if it can, and calls `done` after each."""
        programs = list(programs)
        wanted = (*programs, *self.companions) if self.compiles_in_parallel else ()
        missing = [program for program in wanted if not self._load_cached(program)]
        if len(missing) > 1:
            from concurrent.futures import ThreadPoolExecutor

            # One more than the cores, since each spends some time waiting for Python's lock.
            pool = ThreadPoolExecutor(min(cores() + 1, MOST_COMPILERS))
            try:
                for program, _ in zip(missing, pool.map(self.get, missing), strict=True):
                    if program in programs:
                        programs.remove(program)
                        done()
            except RuntimeError as error:
                if isinstance(error, DeviceError):  # any other says that no thread can be started
                    raise
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
        for program in programs:
            self.get(program)
            done()

    def get_uncached(self, program: Program) -> Loaded:
        """Compiles and loads a program, and neither reads the cache nor adds a binary to it."""
        self._ready[program.identity], _ = self._compiled(program, self._source(program))
        return self._ready[program.identity]

    def cached(self, program: Program) -> cache.Entry | None:
        """Finds an intact binary of the program, without rendering its source."""
        return cache.find(cache.program_name(program, self._compiler))

    @abstractmethod
    def _compile(self, program: Program, source: str) -> tuple[Loaded, bytes]:
        """Compiles a source, and returns the loaded program and its binary."""

    @abstractmethod
    def _load(self, binary: bytes) -> Loaded | None:
        """Loads a binary. Returns None if the device no longer accepts it."""

    def _render(self, program: Program) -> str:
        return program.render()

    def _load_cached(self, program: Program) -> bool:
        """Loads a program if it is in the cache, and returns whether it is now ready."""
        found = None if program.identity in self._ready else self.cached(program)
        if found and (loaded := self._load(found.binary)):
            self._ready.setdefault(program.identity, loaded)
        return program.identity in self._ready

    def _from_source(self, program: Program) -> Loaded:
        start, source = perf_counter(), self._source(program)
        name = cache.binary_name(program, self._compiler, source)
        found = cache.load(name)  # the generator may have changed, and this source not
        if not (found and (loaded := self._load(found.binary))):
            loaded, binary = self._compiled(program, source)
            self._usage.compiled += 1
            cache.store(name, self._device, perf_counter() - start, binary, source)
        cache.write_note(cache.program_name(program, self._compiler), name)
        end = perf_counter()
        self._usage.compile_s += end - max(start, self._counted_until)  # overlaps count once
        self._counted_until = end
        return loaded

    def _source(self, program: Program) -> str:
        try:
            return self._render(program)
        except TemplateError as error:
            raise BuildError(f"{self._device}: cannot build: {error}") from error

    def _compiled(self, program: Program, source: str) -> tuple[Loaded, bytes]:
        try:
            return self._compile(program, source)
        except CompilerError as error:
            name = cache.binary_name(program, self._compiler, source)
            path = cache.store_log(name, source, f"{error.log}\n")
            fault = BuildError(f"{self._device}: cannot build: {_cause(error, path)}")
            fault.log = error.log
            raise fault from error


def _cause(error: CompilerError, source: str | None) -> str:
    """Describes a failed build in one line: its first error, and where to read more."""
    line = next((line for line in error.log.splitlines() if "error:" in line), "")
    # PoCL puts a file's name after that word, and other compilers before.
    cause = re.sub(r".*error: (.*:\d+:\d+>?: )?", "", line)
    if not cause:
        cause = error.status if error.log else f"{error.status}, with no log"
    if source is None:
        return cause
    number = re.search(r"(:\d+):\d+", line)
    return f"{cause} (in {source}{number[1] if number else ''}, with the .log beside it)"
