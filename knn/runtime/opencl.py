"""pyopencl, imported once the process is ready for it."""

from contextlib import suppress

from knn.runtime import environment

environment.prepare()

import pyopencl as cl  # noqa: E402

__all__ = ["cl", "listed"]


def listed() -> list[tuple[cl.Device, str]]:
    """Starts OpenCL. Returns every device with its address, "platform:device"."""
    platforms, found = [], []
    with suppress(cl.Error):  # having none is reported as an error
        platforms = cl.get_platforms()
    for p, platform in enumerate(platforms):
        with suppress(cl.Error):
            found += [(handle, f"{p}:{d}") for d, handle in enumerate(platform.get_devices())]
    return found
