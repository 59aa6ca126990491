"""The SWI-Prolog backend, which starts one child process per job."""

import json
import secrets
import shutil
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from typing import IO, Any

from psyke_ext.engines.prolog.host import HostCallback, UncaughtPrologError, call_host
from psyke_ext.errors import EngineError, EngineTimeout
from psyke_ext.formats.prolog.syntax import Compound
from psyke_ext.timeouts import Deadline, start_process

_DRIVER_PATH = Path(__file__).with_name("swi_driver.pl")
_SWIPL_OPTIONS = ("-q", "-f", "none", "--no-packs", "-g", "run", "-t", "halt")  # quiet; no user init file or packs
_MAX_MESSAGE_LENGTH = 500
_DETAIL_PREFIX = "detail "  # starts the last result line if the goal threw error(_, context(_, Detail))


class SwiPrologBackend:
    """A program that swi_driver.pl reloads for each job."""

    batch_size = 100_000

    def __init__(self, program: str, timeout: float, host: HostCallback | None = None) -> None:
        executable = shutil.which("swipl")
        if executable is None:
            raise EngineError(
                "SWI-Prolog is not installed, or swipl is not on PATH; install it (on Debian, swi-prolog-nox), "
                "or use the built-in engine 'tuprolog'"
            )
        self.executable = executable
        self.program = program
        self.timeout = timeout
        self.host = host

    def match_rows(self, predicate: str, rows: Sequence[str]) -> list[tuple[int, float]]:
        goals = "".join(f"{predicate}(_, {row}_).\n" for row in rows)
        lines = self._run_job("predict", goals)
        return [(int(number), float(output)) for number, output in map(str.split, lines)]

    def solve_goal(self, goal: str, limit: int | None) -> list[dict[str, Any]]:
        # The period is on a separate line, in case the goal ends in a comment.
        lines = self._run_job("query", f"{goal}\n.\n", str(limit))
        return [dict(binding.args for binding in _parse_term(line)) for line in lines]

    def _run_job(self, job: str, goals: str, *arguments: str) -> list[str]:
        """Return the driver's result lines, and forward the goals' own output to stdout and stderr."""
        with TemporaryDirectory() as directory:
            program_file = Path(directory, "theory.pl")
            goals_file = Path(directory, "goals")
            results_file = Path(directory, "results")
            messages_file = Path(directory, "messages")
            try:
                program_file.write_text(self.program, "utf-8")
                goals_file.write_text(goals, "utf-8")
            except UnicodeEncodeError as error:
                raise EngineError(f"SWI-Prolog: the text is not valid Unicode: {error}") from error
            results_file.touch()
            files = [str(program_file), str(goals_file), str(results_file)]
            with messages_file.open("wb") as stderr:
                stdout_text = self._run_driver([job, *files, *arguments], stderr)
            lines = results_file.read_text("utf-8").split("\n")[:-1]
            messages = messages_file.read_text("utf-8", "replace").replace(str(program_file), "the program")
        sys.stdout.write(stdout_text)
        if not lines or lines[-1] != "done":
            raise _build_engine_error(lines, messages)
        sys.stderr.write(messages)
        return lines[:-1]

    def _run_driver(self, arguments: Sequence[str], stderr: IO[bytes]) -> str:
        """Run the driver to completion, and return its standard output."""
        marker = f"host{secrets.token_hex(16)}"  # random, so that it collides with no output of a goal
        with start_process(
            [self.executable, *_SWIPL_OPTIONS, str(_DRIVER_PATH), "--", marker if self.host else "none", *arguments],
            stdin=subprocess.PIPE if self.host else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                return self._serve_host_requests(process, marker)
            except Empty, subprocess.TimeoutExpired:
                raise self._build_timeout_error() from None

    def _serve_host_requests(self, process: subprocess.Popen[str], marker: str) -> str:
        """Reply on stdin to each request that the driver prints after `marker`, and return its other output."""
        deadline = Deadline(self.timeout)
        lines: SimpleQueue[str] = SimpleQueue()
        threading.Thread(target=_enqueue_lines, args=(process.stdout, lines), daemon=True).start()
        process.stdout = None  # the thread owns the pipe now; closing it from here would block on a pending read
        chunks = []
        while line := lines.get(timeout=deadline.timeout):
            if deadline.has_passed:
                raise self._build_timeout_error()
            text, _, request = line.partition(marker)
            chunks.append(text)
            if request and self.host and process.stdin:
                reply = call_host(self.host, _parse_term(request), deadline)
                if reply is None:
                    raise self._build_timeout_error()
                with suppress(BrokenPipeError):  # the driver has exited, and its stderr gives the cause
                    print(f"{reply} .", file=process.stdin, flush=True)
        process.wait(deadline.timeout)
        return "".join(chunks)

    def _build_timeout_error(self) -> EngineTimeout:
        return EngineTimeout(f"SWI-Prolog exceeded the timeout of {self.timeout:g} s")


def _enqueue_lines(stream: IO[str], lines: SimpleQueue[str]) -> None:
    """Copy `stream` to a queue, which supports timeouts where a pipe does not. An empty string marks the end."""
    with stream:
        for line in stream:
            lines.put(line)
    lines.put("")


def _build_engine_error(lines: Sequence[str], messages: str) -> EngineError:
    cause = " ".join(messages.split()) or "the goal halted the engine"
    message = f"SWI-Prolog: {cause[:_MAX_MESSAGE_LENGTH]}"
    if lines and lines[-1].startswith(_DETAIL_PREFIX):
        return UncaughtPrologError(message, _parse_term(lines[-1].removeprefix(_DETAIL_PREFIX)))
    return EngineError(message)


def _parse_term(text: str) -> Any:
    """Parse a term that the driver has serialized as JSON."""
    try:
        return json.loads(text, object_hook=_decode_compound)
    except (ValueError, RecursionError) as error:  # an integer of thousands of digits, or very deep nesting
        raise EngineError(f"SWI-Prolog: a term is too large to convert to Python: {error}") from error


def _decode_compound(fields: dict[str, Any]) -> Compound:
    return Compound(fields["functor"], tuple(fields["args"]))
