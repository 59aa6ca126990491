"""The call to HiGHS. As a script it reads a program from standard input, so it imports nothing of the library."""

import io
import sys
from typing import Any

import numpy as np

SOLVED = "solved"
INFEASIBLE = "infeasible"
TIMED_OUT = "timed out"


def solve_program(program: Any) -> dict[str, Any]:
    """Return the status and any solution of a program, given as the arrays of `MixedIntegerProgram`."""
    import highspy

    problem = highspy.HighsLp()
    problem.num_col_ = len(program["costs"])
    problem.num_row_ = len(program["constraint_bounds"])
    problem.col_cost_ = program["costs"]
    problem.col_lower_ = np.zeros(len(program["costs"]))
    problem.col_upper_ = program["upper_bounds"]
    problem.row_lower_ = program["constraint_bounds"][:, 0].copy()
    problem.row_upper_ = program["constraint_bounds"][:, 1].copy()
    kinds = (highspy.HighsVarType.kContinuous, highspy.HighsVarType.kInteger)
    problem.integrality_ = [kinds[is_integer] for is_integer in program["is_integer"].tolist()]
    problem.a_matrix_.format_ = highspy.MatrixFormat.kRowwise
    problem.a_matrix_.start_ = program["starts"]
    problem.a_matrix_.index_ = program["indices"]
    problem.a_matrix_.value_ = program["weights"]

    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("time_limit", float(program["timeout"]))
    solver.setOptionValue("mip_max_improving_sols", 1)  # any feasible solution suffices
    solver.passModel(problem)
    solver.run()

    status = solver.getModelStatus()
    if solver.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible:
        return {"status": SOLVED, "solution": np.array(solver.getSolution().col_value)}
    statuses = {highspy.HighsModelStatus.kInfeasible: INFEASIBLE, highspy.HighsModelStatus.kTimeLimit: TIMED_OUT}
    return {"status": statuses.get(status, solver.modelStatusToString(status))}


if __name__ == "__main__":
    buffer = io.BytesIO()
    np.savez(buffer, **solve_program(np.load(io.BytesIO(sys.stdin.buffer.read()))))
    sys.stdout.buffer.write(buffer.getvalue())
