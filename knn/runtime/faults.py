"""What has failed, and for how long it is avoided."""

import time
from functools import lru_cache

from knn.errors import DeviceError
from knn.runtime.device import Device
from knn.system import log

REST_SECONDS = 60  # for what has failed in two calls running, since each try takes time


class MemberError(DeviceError):
    """Says which of several devices an error has come from. No user meets it."""

    def __init__(self, member: int, error: DeviceError | MemoryError) -> None:
        self.member, self.error = member, error


class Faults:
    """Those of one index or one program. The next call tries again what has failed in this one."""

    def __init__(self) -> None:
        self.devices: dict[Device, DeviceError] = {}
        self.programs: dict[tuple[Device, str], DeviceError] = {}  # by their identities
        self._retry_at: float | None = None
        self._is_retry = False

    def note(self, device: Device, error: DeviceError, program: str | None = None) -> None:
        """A failure of one program, or else of the whole device."""
        error = type(error)(*error.args)  # its traceback would hold on to buffers
        if program is None:
            self.devices[device] = error
        else:
            self.programs[device, program] = error
        self._retry_at = time.monotonic() + REST_SECONDS * self._is_retry

    def forget_if_due(self) -> bool:
        """For the start of a call. True if there were faults, and they get another try."""
        if self._retry_at is None:
            self._is_retry = False
        elif time.monotonic() >= self._retry_at:
            self.devices.clear()
            self.programs.clear()
            self._retry_at, self._is_retry = None, True
            return True
        return False


@lru_cache(64)
def warn_once(message: str) -> None:
    log.warning("%s", message)
