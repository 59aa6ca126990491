"""The tuProlog backend, which runs in this process. Importing this module starts a Java virtual machine (JVM).

Python must keep handling SIGINT and SIGTERM: the JVM would exit on either, and JPype crashes if one is raised during a
callback into Python. JVM threads do not survive a fork, so a forked child cannot use this backend.
"""

import io
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any
from unittest.mock import patch

import jpype
import jpype.config
from jpype import JException

from psyke_ext.engines.prolog.host import HOST_PREDICATE, HostCallback, UncaughtPrologError, call_host
from psyke_ext.errors import EngineError, EngineTimeout
from psyke_ext.formats.prolog import syntax
from psyke_ext.formats.prolog.syntax import Compound
from psyke_ext.timeouts import Deadline

_MAX_MESSAGE_LENGTH = 500
_CLOCK_MARGIN_MILLISECONDS = 5  # so that tuProlog, with its coarser clock, never stops before the deadline
_TIMEOUT_GRACE_SECONDS = 0.25  # how long after the deadline a caller waits for tuProlog to stop by itself
_INTERRUPT_GRACE_SECONDS = 3  # how long an interrupted caller waits for its thread to stop
_MAX_STACK_BYTES = 256 * 2**20  # the JVM reserves this much address space per thread
_JVM_PROCESS_ID = os.getpid()  # importing this module starts the JVM

_abandoned_threads: set[threading.Thread] = set()  # still running after their callers were interrupted or timed out


@contextmanager
def configure_jvm_startup() -> Iterator[None]:
    """Wrap the imports that start the JVM. 2ppy accepts no JVM options, and -Xrs disables the JVM's signal handlers."""
    start_java = partial(jpype.startJVM, "-Xrs", *_get_stack_options(), interrupt=True)
    with _defer_signals(), patch.object(jpype, "startJVM", start_java):
        yield
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_disable_jvm_shutdown)


def _get_stack_options() -> list[str]:
    """Return the option that lets the main thread keep its whole stack.

    By default Java puts guard pages about 1 MB into that stack. Python's recursion check in C code assumes the full
    size, so deep recursion would be a segmentation fault instead of a RecursionError.
    """
    if sys.platform == "win32":
        return []
    import resource  # absent on Windows

    limit, _ = resource.getrlimit(resource.RLIMIT_STACK)
    return [f"-Xss{_MAX_STACK_BYTES if limit == resource.RLIM_INFINITY else min(limit, _MAX_STACK_BYTES)}"]


def _disable_jvm_shutdown() -> None:
    """Keep a forked child from waiting at exit for Java threads that exist only in its parent."""
    jpype.config.onexit = False


@contextmanager
def _defer_signals() -> Iterator[None]:
    """Defer SIGINT and SIGTERM, and raise the first one received when the block exits."""
    received_signals: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
        for number in (signal.SIGINT, signal.SIGTERM):
            handlers[number] = signal.signal(number, lambda received, _: received_signals.append(received))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if received_signals:
            signal.raise_signal(received_signals[0])


def make_interruptible[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `function` in a worker thread, where no signal is raised. An interrupted goal may run until its timeout."""

    @wraps(function)
    def run_in_thread(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        return run_with_timeout(None, partial(function, *arguments, **options))

    return run_in_thread


def run_with_timeout[Result](timeout: float | None, function: Callable[[], Result]) -> Result:
    """Call `function` in a worker thread, or raise TimeoutError after `timeout` seconds and leave it running."""
    if os.getpid() != _JVM_PROCESS_ID:
        raise EngineError(
            "tuProlog cannot run in a process that was forked after Java had started; "
            "use the start method 'spawn' or 'forkserver', or engine='swi'"
        )
    future: Future[Result] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
        finally:
            _abandoned_threads.discard(threading.current_thread())
            jpype.JClass("java.lang.Thread").detach()

    thread = threading.Thread(target=run_function, daemon=True)
    grace_seconds = _INTERRUPT_GRACE_SECONDS
    try:
        with _defer_signals():  # an interrupt must find the thread either not started, or ready to be joined
            thread.start()
        return future.result(timeout)
    except TimeoutError:
        grace_seconds = 0
        raise
    finally:
        if not future.done():
            _abandoned_threads.add(thread)
        if thread.is_alive():
            thread.join(grace_seconds)


def raise_if_abandoned() -> None:
    """Stop the current worker thread if its caller no longer waits for it."""
    if threading.current_thread() in _abandoned_threads:
        raise KeyboardInterrupt


with configure_jvm_startup():
    from tuprolog import errors
    from tuprolog.core.parsing import parse_term
    from tuprolog.solve import solve_options
    from tuprolog.solve.flags import flag_store
    from tuprolog.solve.library import library
    from tuprolog.solve.primitive import primitive
    from tuprolog.solve.prolog import prolog_solver
    from tuprolog.theory.parsing import parse_theory


class TuPrologBackend:
    """A parsed program. Each call uses a new solver, so clauses asserted by an earlier goal are discarded."""

    batch_size = 200

    @make_interruptible
    def __init__(self, program: str, timeout: float, host: HostCallback | None = None) -> None:
        self.timeout = timeout
        self.host = host
        try:
            self.clauses = parse_theory(program.removeprefix(syntax.UTF8_DIRECTIVE))
        except errors.ParsingError as error:
            raise _build_engine_error(error) from error
        except UnicodeEncodeError as error:
            raise EngineError(f"tuProlog: the text is not valid Unicode: {error}") from error

    def match_rows(self, predicate: str, rows: Sequence[str]) -> list[tuple[int, float]]:
        solver = self._run_with_deadline(self._create_solver)  # it runs the program's directives
        goals = [f"{predicate}(Rule, {row}Output)" for row in rows]
        return run_with_timeout(None, lambda: [self._match_row(solver, goal) for goal in goals])

    def _match_row(self, solver: Any, goal: str) -> tuple[int, float]:
        solutions = self._collect_solutions(solver, goal, Deadline(self.timeout), limit=1)
        if not solutions:
            return 0, math.nan
        output = solutions[0]["Output"]
        number = float(output) if isinstance(output, int | float) else math.nan
        return solutions[0]["Rule"], number

    def solve_goal(self, goal: str, limit: int | None) -> list[dict[str, Any]]:
        return self._run_with_deadline(
            lambda deadline: self._collect_solutions(self._create_solver(deadline), goal, deadline, limit)
        )

    def _run_with_deadline[Result](self, function: Callable[[Deadline], Result]) -> Result:
        """Call `function` with a deadline, and enforce it: tuProlog checks its clock only between resolution steps."""
        deadline = Deadline(self.timeout)
        try:
            return run_with_timeout(self.timeout + _TIMEOUT_GRACE_SECONDS, lambda: function(deadline))
        except TimeoutError:
            raise self._build_timeout_error() from None

    def _build_timeout_error(self) -> EngineTimeout:
        return EngineTimeout(f"tuProlog exceeded the timeout of {self.timeout:g} s")

    def _create_solver(self, deadline: Deadline) -> Any:
        # With its default flags, tuProlog loses bindings and treats an unknown predicate as failure.
        flags = flag_store(track_variables="on", unknown="error")
        libraries = _build_host_library(self.host, deadline) if self.host else None
        try:
            return prolog_solver(libraries=libraries, static_kb=self.clauses, flags=flags, std_in=io.StringIO())
        except errors.TuPrologError as error:
            raise _build_engine_error(error) from error

    def _collect_solutions(self, solver: Any, text: str, deadline: Deadline, limit: int | None) -> list[dict[str, Any]]:
        milliseconds = math.ceil(1000 * deadline.remaining_seconds)
        options = solve_options(lazy=True, timeout=milliseconds + _CLOCK_MARGIN_MILLISECONDS)
        solutions = []
        try:
            for solution in solver.solve(text, options):
                raise_if_abandoned()
                # Do not inspect solution.exception: that formats the entire stack, and blocks all Python threads.
                if deadline.has_passed:
                    raise self._build_timeout_error()
                if solution.is_halt:
                    raise _build_engine_error(solution.exception)
                if solution.is_yes:
                    solutions.append(_extract_bindings(solution))
                if len(solutions) == limit:
                    break
        except JException as error:  # a syntax error, or the Java stack or heap ran out
            raise _build_engine_error(error) from error
        except RecursionError as error:
            raise EngineError("tuProlog: a term is nested too deeply to convert to Python") from error
        except UnicodeEncodeError as error:
            raise EngineError(f"tuProlog: the text is not valid Unicode: {error}") from error
        return solutions


def _has_functor(term: Any, functor: str, arity: int) -> bool:
    return bool(term.is_struct and str(term.functor) == functor and term.arity == arity)


def _build_host_library(host: HostCallback, deadline: Deadline) -> Any:
    """Build the library that defines the callback predicate of host.py."""

    def handle_call(call: Any) -> Iterator[Any]:
        request, reply = call.arguments
        text = call_host(host, _convert_term(request), deadline)
        if text is None:  # a goal may catch this, but solutions after the deadline are rejected
            raise TimeoutError
        yield call.reply_with(call.context.unificator.mgu(reply, parse_term(text)))

    return library("psyke_ext", primitives={f"{HOST_PREDICATE}/2": primitive(handle_call)})


def _extract_bindings(solution: Any) -> dict[str, Any]:
    """Return the value of each variable, in order of first occurrence in the goal."""
    bindings = solution.bindings
    names = dict.fromkeys(str(variable.name) for variable in solution.query.variables)
    return {name: _convert_term(bindings[name]) for name in names if name in bindings}


def _build_engine_error(error: Any) -> EngineError:
    if isinstance(error, errors.HaltError):
        return EngineError("tuProlog: the goal halted the engine")
    cause = " ".join(str(error.getMessage() or error).split())
    message = f"tuProlog: {cause[:_MAX_MESSAGE_LENGTH]}"
    context = getattr(error, "extra_data", None)
    if context is not None and _has_functor(context, "context", 2):  # the library's errors name the feature there
        detail = context.args[1]
        return UncaughtPrologError(f"{message} ({detail})", _convert_term(detail))
    return EngineError(message)


def _convert_term(term: Any) -> Any:
    """Convert a tuProlog term to the Python representation that formats/prolog/syntax.py describes."""
    if term.is_var:
        return None
    if term.is_number:
        return int(term.value) if term.is_integer else float(term.value)
    items = []
    rest = term
    while rest.is_cons:
        items.append(rest.head)
        rest = rest.tail
    if rest.is_empty_list:
        return [_convert_term(item) for item in items]
    if term.is_atom:
        return str(term.value)
    return Compound(str(term.functor), tuple(map(_convert_term, term.args)))
