"""How each program starts and ends: quickly, and never with a traceback for a user's mistake."""

import gc
import os
import signal
import sys
import threading
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

from knn.errors import KnnError
from knn.system import cleanup, log, memory

CLOSED_PIPE = 141
IMPORTS_BYTES = 112 << 20  # the address space that importing NumPy takes
ENDING_SIGNALS = "SIGINT", "SIGTERM", "SIGHUP"
MPI_RANKS = ("PMI_RANK", "PMIX_RANK")


def _start(program: str, module: str) -> NoReturn:
    if not memory.has_address_space(IMPORTS_BYTES):  # importing would crash or fail
        sys.exit(f"{program}: {memory.too_tight()} to start")
    log.program = program
    memory.economise()
    _watch_for_signals()
    gc.disable()  # imports make many objects and no garbage
    # OpenBLAS's threads take time to start, and then spin on the cores that the kernels need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    status = _run(program, module)
    cleanup.run()
    if status == 0 and (tiers := sys.modules.get("knn.plan.tiers")):
        tiers.specialise_later()
    os._exit(status)  # tearing down NumPy and the driver would only cost time


def _run(program: str, module: str) -> int:
    words = sys.argv[1:]
    is_plain = program == "knn" and len(words) == 2 and all(w == "-" or w[:1] != "-" for w in words)
    try:
        if is_plain:
            import_module("knn.plan.placement").at_a_glance(words[0])
        command = import_module(f"knn.cli.{'plain' if is_plain else module}").command
        gc.freeze()
        gc.enable()
        status = command(*words) if is_plain else _parse_and_run(program, command, words)
        if sys.stdout:
            sys.stdout.flush()
    except BrokenPipeError:
        return CLOSED_PIPE
    except KnnError as error:
        return _fail("\n".join(f"{program}: {line}" for line in str(error).split("\n")), 1)
    except MemoryError:
        cause = f": {memory.too_tight()}" if memory.address_space_limit() else ""
        return _fail(f"{program}: out of memory{cause}", 1)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return _fail(f"{program}: {where}{error.strerror or error}", 1)
    return status


def _parse_and_run(program: str, command: Any, words: list[str]) -> int:
    import click

    try:
        with command.make_context(program, words) as context:
            command.invoke(context)
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.UsageError as error:
        if "--mpi" in sys.argv and any(os.environ.get(name, "0") != "0" for name in MPI_RANKS):
            return 2  # rank 0 prints the error for all
        if "\n" in (message := error.format_message()) and message.startswith("Usage:"):
            return _fail(message, 2)  # a group that was given no command shows its help
        return _fail(f"{program}: {' '.join(message.split())} See `{program} --help`.", 2)
    return 0


def _fail(message: str, status: int) -> int:
    if sys.stderr:  # it may be closed, and print would then take standard output
        with suppress(OSError):
            print(message, file=sys.stderr, flush=True)
    return status


def _watch_for_signals() -> None:
    """Ends the program on Ctrl-C even while a compiler or a kernel holds the main thread."""

    def end(number: int, *_: object) -> NoReturn:
        cleanup.exit_at_once(128 + number)

    known = [getattr(signal, name) for name in ENDING_SIGNALS if hasattr(signal, name)]
    signals = {number for number in known if signal.getsignal(number) != signal.SIG_IGN}
    if not hasattr(signal, "sigwait"):  # Windows: the handler runs only after the current launch
        for number in signals:
            signal.signal(number, end)
    elif signals:
        signal.pthread_sigmask(signal.SIG_BLOCK, signals)  # every later thread inherits this
        threading.Thread(target=lambda: end(signal.sigwait(signals)), daemon=True).start()


knn = partial(_start, "knn", "classify")
knn_gen = partial(_start, "knn-gen", "gen")
knn_eval = partial(_start, "knn-eval", "evaluate")
knn_search = partial(_start, "knn-search", "search")
knn_text = partial(_start, "knn-text", "text")
