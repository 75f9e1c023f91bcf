"""With this folder on its path, a Python lacks what macOS or Windows lack."""

import mmap
import os
import signal
import sys

MISSING = {
    os: """sched_getaffinity sched_setaffinity sched_setscheduler SCHED_IDLE setpriority
        fork register_at_fork memfd_create pwrite preadv posix_fallocate fchown fchmod statvfs
        O_NONBLOCK O_TMPFILE ST_NOEXEC""",
    signal: "SIGHUP SIGALRM alarm sigwait pthread_sigmask",
    mmap: "MADV_DONTNEED",
}
for module, names in MISSING.items():
    for name in names.split():
        delattr(module, name)
sys.modules["fcntl"] = None


def refuse_linuxs_files(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        raise FileNotFoundError(arguments[0])


sys.addaudithook(refuse_linuxs_files)
isdir = os.path.isdir
os.path.isdir = lambda path: isdir(path) and not str(path).startswith("/proc/")
