"""The entry point: parse the arguments, run the command, and print a user error as one line."""

import logging
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from typing import override

from psyke_ext.cli.arguments import check_output_paths, parse_arguments
from psyke_ext.cli.flags import validate_flag_values
from psyke_ext.errors import PsykeError, PsykeWarning

_PROGRESS_SECONDS = 2
_ERROR_EXIT_STATUS = 2
_SIGNAL_EXIT_OFFSET = 128  # a shell adds the signal's number to it


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default `sys.argv`, and return its exit status."""
    args = parse_arguments(sys.argv[1:] if argv is None else argv)
    try:
        with _buffer_stdout(), _show_progress(), _redirect_warnings(), _handle_sigterm():
            validate_flag_values(args)
            check_output_paths(args)
            command = import_module(f"psyke_ext.cli.{args.command}")
            return command.run(args) or 0
    except BrokenPipeError:  # the reader, such as head, has closed the pipe
        return 0
    except KeyboardInterrupt:
        return _SIGNAL_EXIT_OFFSET + signal.SIGINT
    except OSError as error:
        _print_diagnostic("error", f"{error.filename}: {error.strerror}" if error.filename else error)
    except (PsykeError, UnicodeEncodeError) as error:
        _print_diagnostic("error", error)
    return _ERROR_EXIT_STATUS


def _print_diagnostic(severity: str, message: object) -> None:
    lines = [line.strip() for line in str(message).splitlines() if line.strip()]
    print(f"psyke-ext: {severity}: {' '.join(lines)}", file=sys.stderr)


@contextmanager
def _buffer_stdout() -> Iterator[None]:
    """Print through a buffer that is closed before the exit status is chosen, so that a full disk is an error.

    Under PYTHONUNBUFFERED, Python's own stream has no buffer, and ignores a partial write.
    """
    original = sys.__stdout__
    if original is None or sys.stdout is not original:  # it is closed, or the caller has redirected it
        yield
        return
    original.flush()
    with open(original.fileno(), "w", encoding=original.encoding, errors=original.errors, closefd=False) as stream:
        stream.reconfigure(line_buffering=original.line_buffering or original.write_through)
        with redirect_stdout(stream):
            yield


class _ProgressHandler(logging.Handler):
    """A handler that rate-limits progress messages, so that a short command prints none."""

    def __init__(self) -> None:
        super().__init__()
        self.start_time = time.monotonic()
        self.last_emit_time = self.start_time

    @override
    def emit(self, record: logging.LogRecord) -> None:
        now = time.monotonic()
        if record.levelno >= logging.WARNING:
            _print_diagnostic("note", record.getMessage())
        elif now - self.last_emit_time >= _PROGRESS_SECONDS:
            self.last_emit_time = now
            from tqdm import tqdm  # which keeps the line clear of a progress bar

            tqdm.write(f"[{now - self.start_time:.0f} s] {record.getMessage()}", file=sys.stderr)


@contextmanager
def _show_progress() -> Iterator[None]:
    log = logging.getLogger("psyke_ext")
    old_level = log.level
    progress = _ProgressHandler()
    log.setLevel(logging.INFO)
    log.addHandler(progress)
    try:
        yield
    finally:
        log.removeHandler(progress)
        log.setLevel(old_level)


@contextmanager
def _redirect_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("default", PsykeWarning)
        warnings.showwarning = lambda message, *args, **kwargs: _print_diagnostic("warning", message)
        yield


@contextmanager
def _handle_sigterm() -> Iterator[None]:
    """Handle SIGTERM, as from a CI timeout, like Ctrl-C: remove temporary files and stop engines."""
    if threading.current_thread() is not threading.main_thread():  # only the main thread may handle signals
        yield
        return
    old_handler = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(_SIGNAL_EXIT_OFFSET + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, old_handler or signal.SIG_DFL)
