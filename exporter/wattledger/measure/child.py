"""Runs a command as if nothing stood between it and its caller, and counts all of its descendants."""

import ctypes
import errno
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

PASSED_ON = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU),
}
_PR_SET_CHILD_SUBREAPER = 36
_SI_KERNEL = 0x80
_PROC = Path("/proc")


class Child:
    """Runs the command. Create it before any thread starts, since threads inherit its signal mask."""

    def __init__(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it were ignored, the exit code would be lost.
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*PASSED_ON, signal.SIGCHLD})
        # Orphans become our children, so that their CPU time is still counted.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._ended: dict[int, int] = {}
        self._before_us = _reaped_us()

    def run(self, command: Sequence[str], tick: Callable[[], None], seconds: float) -> int:
        """Runs the command, calling `tick` every `seconds`. Returns the exit code, or the negated signal."""
        if early := pending_signal():
            exit_as(-early)
        pid = self._spawn(command)
        due = time.monotonic() + seconds
        while True:
            received = signal.sigtimedwait({*PASSED_ON, signal.SIGCHLD}, max(0, due - time.monotonic()))
            if received and received.si_signo == signal.SIGCHLD:
                self._reap()
                if pid in self._ended:
                    return self._ended[pid]
            # A terminal signals the whole group, so the command has that one already.
            elif received and (received.si_code != _SI_KERNEL or received.si_signo == signal.SIGHUP):
                with suppress(PermissionError):
                    os.kill(pid, received.si_signo)
            if time.monotonic() >= due:
                tick()
                self._ended.clear()
                due = time.monotonic() + seconds

    def cpu_us(self) -> int:
        """Returns the CPU time of every descendant so far, finished or still running."""
        self._reap()
        used_us = _reaped_us() - self._before_us
        with suppress(ChildProcessError):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            import psutil

            from wattledger.jobs import procfs

            for process in psutil.Process().children(recursive=True):
                if stat := procfs.stat(_PROC, process.pid):
                    used_us += stat.own_us + stat.reaped_us
        return used_us

    def is_descendant(self, pid: int) -> bool | None:
        """Whether the process is one of ours. It is None if the process is gone and we did not reap it."""
        from wattledger.jobs import procfs  # late, as that package is a quarter of the start-up

        stat = procfs.stat(_PROC, pid)
        if not stat:
            return True if pid in self._ended else None
        while stat and stat.parent != os.getpid():
            stat = procfs.stat(_PROC, stat.parent)
        return bool(stat)

    def _spawn(self, command: Sequence[str]) -> int:
        # Python ignores these two, and a child would inherit that.
        restored = signal.SIGPIPE, signal.SIGXFSZ
        try:
            return os.posix_spawnp(
                command[0], list(command), os.environ, setsigmask=self._mask, setsigdef=restored
            )
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            # A script with no #! line is the shell's, as it is under `time` and `env`.
            return self._spawn(["/bin/sh", "-c", 'exec "$@"', "sh", *command])

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self._ended[ended[0]] = os.waitstatus_to_exitcode(ended[1])


def pending_signal() -> int | None:
    """Returns a signal that came while no command ran, unless it is ignored, as under `nohup`."""
    heeded = {number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN}
    received = signal.sigtimedwait(heeded, 0)
    return received.si_signo if received else None


def exit_as(code: int) -> NoReturn:
    """Exits with the command's code or by its signal. A shell needs the signal to stop a loop at Ctrl-C."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        signal.raise_signal(-code)
    sys.exit(code if code >= 0 else 128 - code)


def _reaped_us() -> int:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return round((usage.ru_utime + usage.ru_stime) * 1e6)
