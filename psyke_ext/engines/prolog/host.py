"""Callbacks from a running goal into Python, its *host*.

Given a host, each engine defines `psyke_ext_host(+Request, -Reply)`. The reply is parsed as a term, and never executed.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from psyke_ext.errors import EngineError
from psyke_ext.timeouts import Deadline

HOST_PREDICATE = "psyke_ext_host"

type HostCallback = Callable[[Any], str]  # maps a request (see formats/prolog/syntax.py) to the reply's Prolog text


class UncaughtPrologError(EngineError):
    """Raised when a goal throws `error(_, context(_, Detail))` and does not catch it."""

    def __init__(self, message: str, detail: Any = None) -> None:
        super().__init__(message)
        self.detail = detail


def call_host(host: HostCallback, request: Any, deadline: Deadline) -> str | None:
    """Return the host's reply, or None on timeout. A thread cannot be killed, so the call then keeps running."""
    if deadline.has_passed:
        return None
    reply: Future[str] = Future()

    def compute_reply() -> None:
        try:
            reply.set_result(host(request))
        except BaseException as error:
            reply.set_exception(error)

    threading.Thread(target=compute_reply, daemon=True).start()
    wait([reply], deadline.timeout)
    return reply.result() if reply.done() else None
