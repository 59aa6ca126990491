"""Mixed-integer programs, and solving them with HiGHS within a time limit.

HiGHS checks its timeout only between its steps, and on a large program one step can take minutes. Such a program is
therefore solved in a child process, which can be killed.
"""

import io
import math
from pathlib import Path
from subprocess import PIPE, TimeoutExpired
from typing import Any

import numpy as np
from scipy import sparse

from psyke_ext.timeouts import Deadline, build_script_command, start_process
from psyke_ext.verification.trees import highs_worker
from psyke_ext.verification.trees.ensembles import ProofTimeoutError, ProofUnavailableError

type LinearTerms = list[tuple[int, float]]  # a sum, as variable indices and their weights

_MAX_TERMS_IN_PROCESS = 20_000  # up to here no step takes longer than starting a process does


class MixedIntegerProgram:
    """Non-negative variables and linear constraints on them. Any `objective_variable` is maximized."""

    def __init__(self) -> None:
        self.objective_variable: int | None = None
        self._upper_bounds: list[float] = []
        self._is_integer: list[bool] = []
        self._terms: LinearTerms = []
        self._row_starts = [0]
        self._constraint_bounds: list[tuple[float, float]] = []

    def add_variables(self, count: int, is_integer: bool = False, upper_bound: float = 1) -> range:
        """Add `count` variables, and return their indices."""
        first = len(self._upper_bounds)
        self._upper_bounds += [upper_bound] * count
        self._is_integer += [is_integer] * count
        return range(first, first + count)

    def add_constraint(self, terms: LinearTerms, lower_bound: float = -math.inf, upper_bound: float = math.inf) -> None:
        self._terms += terms
        self._row_starts.append(len(self._terms))
        self._constraint_bounds.append((lower_bound, upper_bound))

    def find_solution(self, deadline: Deadline) -> np.ndarray | None:
        """Return the first feasible solution, of shape (n_variables,), or None if there is none."""
        arrays = self._to_arrays()
        if deadline.has_passed:
            raise ProofTimeoutError
        arrays["timeout"] = deadline.remaining_seconds
        is_small = len(self._terms) <= _MAX_TERMS_IN_PROCESS
        result = highs_worker.solve_program(arrays) if is_small else _solve_in_subprocess(arrays, deadline)
        status = str(result["status"])
        if status == highs_worker.TIMED_OUT:
            raise ProofTimeoutError
        if status not in (highs_worker.SOLVED, highs_worker.INFEASIBLE):
            raise ProofUnavailableError(f"the solver stopped with the status {status}")
        return result["solution"] if status == highs_worker.SOLVED else None

    def _to_arrays(self) -> dict[str, Any]:
        variables, weights = np.array(self._terms, dtype=np.float64).reshape(-1, 2).T
        shape = (len(self._constraint_bounds), len(self._upper_bounds))
        matrix = sparse.csr_array((weights.copy(), variables.astype(np.int32), self._row_starts), shape=shape)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        costs = np.zeros(len(self._upper_bounds))
        if self.objective_variable is not None:
            costs[self.objective_variable] = -1
        return {
            "costs": costs,
            "upper_bounds": np.array(self._upper_bounds, dtype=np.float64),
            "is_integer": np.array(self._is_integer),
            "constraint_bounds": np.array(self._constraint_bounds, dtype=np.float64),
            "starts": matrix.indptr,
            "indices": matrix.indices,
            "weights": matrix.data,
        }


def _solve_in_subprocess(arrays: dict[str, Any], deadline: Deadline) -> Any:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    command = build_script_command(Path(highs_worker.__file__))
    with start_process(command, stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
        try:
            output, errors = process.communicate(buffer.getvalue(), deadline.timeout)
        except TimeoutExpired:
            raise ProofTimeoutError from None
    if process.returncode:
        last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise ProofUnavailableError(f"the solver failed: {last_line or f'exit code {process.returncode}'}")
    return np.load(io.BytesIO(output))
