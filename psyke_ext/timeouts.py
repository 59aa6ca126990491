"""Timeouts: a deadline for work in this process, and a child process that is killed when its caller stops waiting."""

import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self


class Deadline:
    """The time `timeout` seconds from now; never, if it is None. It is valid only on this machine."""

    def __init__(self, timeout: float | None) -> None:
        self._end = math.inf if timeout is None else time.monotonic() + timeout

    @property
    def remaining_seconds(self) -> float:
        """Zero once the deadline has passed, and infinite without a timeout."""
        return max(self._end - time.monotonic(), 0.0)

    @property
    def timeout(self) -> float | None:
        """The remaining seconds as the standard library's `timeout` parameters take them."""
        return None if math.isinf(self._end) else self.remaining_seconds

    @property
    def has_passed(self) -> bool:
        return self.remaining_seconds == 0

    def allot_fraction(self, fraction: float) -> Self:
        """Return an earlier deadline, after `fraction` of the remaining time."""
        return type(self)(self.remaining_seconds * fraction)


def build_script_command(script: Path, *arguments: str) -> list[str]:
    """Return the command that runs a script of this package. -P keeps its sibling modules from shadowing others."""
    return [sys.executable, "-P", str(script), *arguments]


@contextmanager
def start_process(command: Sequence[str], **popen_options: Any) -> Iterator[subprocess.Popen[Any]]:
    """Start a child process, and kill it with its descendants if it still runs when the block exits.

    Wait for it with `process.wait(deadline.timeout)` or `process.communicate`, which raise `TimeoutExpired`.
    """
    process = subprocess.Popen(command, start_new_session=True, **popen_options)
    try:
        yield process
    finally:
        if process.poll() is None:
            _kill_process_group(process.pid)
        with suppress(BrokenPipeError), process:  # closes the pipes, whose buffers may hold unread input
            process.wait()


def _kill_process_group(process_id: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process_id)], capture_output=True)
    else:
        with suppress(ProcessLookupError):
            os.killpg(process_id, signal.SIGKILL)
