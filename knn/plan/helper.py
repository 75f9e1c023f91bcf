"""The process that specialises kernels while the machine has nothing else to do.

A wish is an empty file in the user's temporary folder, named for a cache, a device, a kernel and a
shape. Whoever gets that folder's lock starts the helper and hands the lock on, so there is one
at a time. It takes the newest wish first, and ends when it can fulfil no more. All that it writes
is renamed into place, so it may be killed at any time.
"""

import fcntl
import hashlib
import os
import signal
import subprocess
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from codegen.family import Kernel
from codegen.kernels import kernels
from codegen.program import generator_digest
from codegen.shape import Shape
from knn.errors import DeviceError
from knn.plan.tuned import preferred
from knn.runtime import cards
from knn.runtime.builders import python_command
from knn.runtime.device import Device
from knn.runtime.devices import all_devices
from knn.runtime.folders import has_room, own_folder, temporary_folder

MOST_WISHES = 32  # older ones are dropped
PATIENCE_SECONDS = 600  # for one build, on a machine that is never idle
LEAST_ROOM_BYTES = 1 << 18  # in the cache, for a binary


def ask(wishes: Iterable[tuple[Device, Kernel, Shape]]) -> None:
    """Leaves the wishes, and starts a helper unless one is at work. It never fails."""
    folder, binaries = temporary_folder(), own_folder()
    if folder is None or binaries is None:
        return
    with suppress(OSError), open(folder / "helper.lock", "ab") as lock:
        for device, kernel, shape in wishes:
            name = f"{_place(device)}_{kernel.name}_{shape.d}_{shape.k}_{shape.power!r}.wish"
            (folder / name).touch()
        if _took(lock) and has_room(binaries, LEAST_ROOM_BYTES):
            _start(folder.absolute(), binaries, lock)


def _start(folder: Path, binaries: Path, lock: BinaryIO) -> None:
    nothing = subprocess.DEVNULL
    child = subprocess.Popen(
        python_command(__name__, f"serve({str(folder)!r}, {lock.fileno()})"),
        stdin=nothing, stdout=nothing, stderr=nothing, pass_fds=[lock.fileno()],
        cwd="/", start_new_session=True,
        env=os.environ | {"KNN_CACHE_DIR": str(binaries), "OPENBLAS_NUM_THREADS": "1"},
    )  # fmt: skip
    threading.Thread(target=child.wait, daemon=True).start()  # or it would stay a zombie
    os.setpriority(os.PRIO_PROCESS, child.pid, 19)
    os.sched_setscheduler(child.pid, os.SCHED_IDLE, os.sched_param(0))
    # Linux may share the processor among sessions first, and among their processes second.
    Path(f"/proc/{child.pid}/autogroup").write_text("19")


def serve(folder: str, descriptor: int) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # the programs block those that end a process
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    os.set_inheritable(descriptor, False)  # the driver starts a linker
    signal.alarm(PATIENCE_SECONDS)
    devices = {_place(device): device for device in all_devices()}
    with open(descriptor, "ab") as lock:
        while True:
            if wish := _newest(Path(folder), devices):
                signal.alarm(PATIENCE_SECONDS)
                wish.unlink()  # first, so that one which crashes the compiler is not tried again
                place, name, d, k, power = wish.stem.split("_")
                _build(devices[place], name, Shape(int(d), int(k), float(power)))
                continue
            # A wish that came just now found the lock taken, and has started no helper.
            fcntl.flock(lock, fcntl.LOCK_UN)
            if not (_newest(Path(folder), devices) and _took(lock)):
                os._exit(0)


def _build(device: Device, name: str, shape: Shape) -> None:
    if device.target.isa == "ptx" and not cards.are_shared():
        return  # the user's next run needs the card's one context
    kernel = next(kernel for kernel in kernels() if kernel.name == name)
    with suppress(DeviceError):
        for program in preferred(kernel, shape, device).programs:
            device.build(program)


def _newest(folder: Path, devices: dict[str, Device]) -> Path | None:
    """The latest wish for one of these devices."""
    wishes = sorted(folder.glob("*.wish"), key=os.path.getmtime, reverse=True)
    for stale in wishes[MOST_WISHES:]:
        stale.unlink()
    return next((w for w in wishes[:MOST_WISHES] if w.name.partition("_")[0] in devices), None)


def _place(device: Device) -> str:
    """Equal in two processes only if one would find the binaries that the other builds."""
    key = os.fsencode(f"{own_folder()}|{device.identity}|{generator_digest()}")
    return hashlib.sha256(key).hexdigest()[:16]


def _took(lock: BinaryIO) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
