import math
import random
import subprocess

import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.formats.prolog import syntax
from psyke_ext.formats.prolog.facts import format_condition_term, format_output_term
from tests.support.discrete_theories import (
    DISCRETE_VALUES,
    add_bounds_and_deferrals,
    list_one_hot_rows,
    make_discrete_row,
    make_discrete_theory,
    make_one_hot_theory,
    sample_desired_outcome,
)
from tests.support.theories import (
    compute_reference_prediction,
    find_matching_rules,
    make_boundary_rows,
    make_loan_theory,
    make_price_theory,
    make_random_theory,
)

ROW = "[income = 30, age = 22, job = none, 'has home' = false]"
DEFERRING_AND_BOUNDED_SEEDS = [1, 4]  # their theories have a deferring rule and a bounded equation


def format_list(items):
    return f"[{', '.join(items)}]"


def format_row(row):
    texts = {name: "missing" if pd.isna(value) else syntax.format_category(value) for name, value in row.items()}
    return format_list(
        f"{syntax.parenthesize_operand(syntax.format_atom(name))} = {syntax.parenthesize_operand(text)}"
        for name, text in texts.items()
    )


def format_outcome(outcome):
    if outcome == px.Defer():
        return "ask(model)"
    if not isinstance(outcome, tuple):
        return syntax.format_constant(outcome)
    low, high = map(syntax.format_numeric_literal, outcome)
    return f"at_most({high})" if low == "-inf" else f"at_least({low})" if high == "inf" else f"between({low}, {high})"


def generate_expected_goals(theory, name, row, outcome, fixed=()):
    """Yield goals that hold if Prolog's explanations and counterfactuals for `row` match Python's."""
    term, explanation, goal = format_row(row), theory.explain(row), format_outcome(outcome)
    if explanation.rule is None:
        yield f"\\+ {name}_predict({term}, _)"
    else:
        tests = format_list(map(format_condition_term, theory.rules[explanation.rule].tests))
        ruled_out = (
            f"rule({o.rule + 1}, {format_output_term(o.output)}, {format_list(map(format_condition_term, o.failed))})"
            for o in explanation.ruled_out
        )
        expected = f"{explanation.rule + 1}-{tests}-{format_list(ruled_out)}"
        yield f"findall(R-T-O, {name}_why({term}, _, R, T, O), L), L == [{expected}]"
    reasons = [
        f"{o.rule + 1}-fails({format_list(map(format_condition_term, o.failed))})"
        if o.failed
        else f"{o.rule + 1}-{'gives(_)' if o.rule == explanation.rule else f'preceded_by({explanation.rule + 1})'}"
        for o in theory.why_not(row, outcome).obstacles
    ]
    yield f"findall(R-W, {name}_why_not({term}, {goal}, R, W), {format_list(reasons)})"
    change, call = (
        theory.counterfactual(row, outcome, fixed),
        f"{name}_change({term}, {goal}, {format_list(map(syntax.format_atom, fixed))}",
    )
    if change is None:
        yield f"\\+ {call}, _, _)"
    else:
        min_cost, max_cost = (
            syntax.format_numeric_literal(change.cost + (change.cost + 1e-5) * slack) for slack in (-1e-7, 1e-7)
        )
        yield f"findall(C, {call}, _, C), [Cost]), Cost >= {min_cost}, Cost =< {max_cost}"


def generate_discrete_cases(seed, n_rows):
    rng, theory = random.Random(seed), make_discrete_theory(seed)
    for _ in range(n_rows):
        yield (
            theory,
            make_discrete_row(rng),
            sample_desired_outcome(theory, rng),
            rng.sample(list(DISCRETE_VALUES), rng.randint(0, 1)),
        )


def generate_boundary_cases(seed, n_rows):
    rng, theory = (
        random.Random(seed),
        make_random_theory(seed, candidate_thresholds=[0.0, 1.0, -1.5, 2.45, 0.1, 1e-7, 1234.125]),
    )
    for row in make_boundary_rows(theory, n_rows).to_dict("records"):
        yield theory, row, rng.choice(theory.schema.classes or [(2.01, math.inf), (-3.01, -1.01)]), ()


def generate_one_hot_cases(seed, n_rows):
    rng, theory = random.Random(seed), make_one_hot_theory(seed)
    for row in rng.sample(list_one_hot_rows(), n_rows):
        fixed = rng.sample(list(row), rng.randint(0, 1))
        absent = rng.choice([None, None, "size_l"])  # no rule tests it
        yield theory, {name: row[name] for name in row if name != absent}, sample_desired_outcome(theory, rng), fixed


def generate_bounded_cases(seed, n_rows):
    """Yield cases with deferring rules and bounded equations, on discrete or one-hot columns."""
    rng = random.Random(seed)
    for base_theory, row, outcome, fixed in (generate_discrete_cases if seed % 3 else generate_one_hot_cases)(
        seed, n_rows
    ):
        theory = add_bounds_and_deferrals(base_theory, seed)
        yield theory, row, px.Defer() if theory.defers and rng.random() < 0.2 else outcome, fixed


def build_check_program(cases, seeds, n_rows):
    """Concatenate many theories; `mismatch(Seed)` holds where Prolog and Python differ."""
    texts, checks = [], []
    for seed in seeds:
        for theory, *case in cases(seed, n_rows):
            checks += [
                f"mismatch({seed}) :- \\+ ({goal}).\n" for goal in generate_expected_goals(theory, f"t{seed}", *case)
            ]
        texts.append(theory.to_prolog(f"t{seed}"))
    return "".join(text.removeprefix(":- encoding(utf8).") for text in texts + checks)


@pytest.mark.parametrize("cases", [generate_discrete_cases, generate_boundary_cases])
def test_prolog_explains_as_python_does(engine, cases, capsys):
    program = build_check_program(cases, *((range(90), 8) if engine == "swi" else (range(6), 3)))
    assert px.PrologEngine(make_loan_theory(), engine, clauses=program, timeout=200).query("mismatch(Seed)") == []
    assert capsys.readouterr().err == ""


def test_prolog_treats_deferrals_and_bounds_as_python_does(engine, capsys):
    program = build_check_program(
        generate_bounded_cases, *((range(36), 6) if engine == "swi" else (DEFERRING_AND_BOUNDED_SEEDS, 3))
    )
    assert px.PrologEngine(make_loan_theory(), engine, clauses=program, timeout=200).query("mismatch(Seed)") == []
    assert capsys.readouterr().err == ""


def build_one_hot_program(seeds, n_rows):
    """Extend `build_check_program` with checks of the changed columns and of the possible rules."""
    checks = []
    for seed in seeds:
        for theory, row, outcome, fixed in generate_one_hot_cases(seed, n_rows):
            change = theory.counterfactual(row, outcome, fixed)
            if change is not None:
                arguments = (
                    f"{format_row(row)}, {format_outcome(outcome)}, {format_list(map(syntax.format_atom, fixed))}"
                )
                names = format_list(map(syntax.format_atom, change.changes))
                checks.append((seed, f"t{seed}_change({arguments}, C, _), findall(N, member(N = _, C), {names})"))
        partial_row = dict(random.Random(seed).sample(sorted(row.items()), seed % 3))
        rules = {region.rule + 1 for region in theory.possible(partial_row).regions}
        regions = f"findall(R-T, t{seed}_possible({format_row(partial_row)}, _, R, T), All)"
        checks.append(
            (seed, f"{regions}, findall(R, member(R-_, All), Rs), t{seed}__distinct(Rs, [], {sorted(rules)})")
        )
        fired = f"findall(R, (member(R-T, All), t{seed}__failed(T, {format_row(row)}, [])), Fired)"
        checks.append((seed, f"{regions}, {fired}, Fired == [{find_matching_rules(theory, row)[0] + 1}]"))
    clauses = "".join(f"mismatch({seed}) :- \\+ ({goal}).\n" for seed, goal in checks)
    return build_check_program(generate_one_hot_cases, seeds, n_rows) + clauses


def test_prolog_treats_one_hot_columns_as_python_does(engine, capsys):
    program = build_one_hot_program(range(40), 4) if engine == "swi" else build_one_hot_program(range(2), 1)
    assert px.PrologEngine(make_loan_theory(), engine, clauses=program, timeout=200).query("mismatch(Seed)") == []
    assert capsys.readouterr().err == ""


def test_header_documents_the_numeric_encoding_of_times(engine):
    features = [
        px.Feature("wait", "duration", low=0, high=120, unit="minutes"),
        px.Feature("clock", "time"),
        px.Feature("month", "period", unit="M"),
    ]
    late = [px.Interval("wait", 90), px.Interval("clock", 3600), px.Interval("month", 5)]
    rules = [px.Rule(late, px.Constant(1)), px.Rule([px.Interval("clock", 86399)], px.Constant(2))]
    theory = px.Theory(rules, px.Schema(features, "y"))
    for description in ["wait (a duration in minutes)", "S) or seconds since midnight", "month (periods since 1970-01"]:
        assert description in theory.to_prolog()
    row = "[wait = 30, clock = 0, month = 5]"
    goal = f"y_change({row}, 1, [], [_ = Wait, _ = Clock, _ = Month], _), \\+ y_change({row}, 2, [], _, _)"
    assert px.PrologEngine(theory, engine).query(goal) == [{"Wait": 91, "Clock": 3601, "Month": 6}]


@pytest.mark.parametrize(
    "program",
    [
        lambda: build_check_program(generate_discrete_cases, range(15), 5),
        lambda: build_one_hot_program(range(8), 4),
        lambda: build_check_program(generate_bounded_cases, range(15), 5),
    ],
    ids=["discrete", "one-hot", "bounded"],
)
def test_gnu_prolog_explains_as_python_does(gprolog, tmp_path, program):
    (tmp_path / "all.pl").write_text(program())
    command = [
        gprolog,
        "--consult-file",
        "all.pl",
        "--query-goal",
        "findall(S, mismatch(S), L), write(mismatch(L)), halt",
    ]
    process = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert "mismatch([])" in process.stdout


def test_counterfactuals_give_the_desired_outcome(engine):
    for seed in range(40 if engine == "swi" else 8):
        ((theory, row, outcome, _),) = generate_discrete_cases(seed, 1)
        for solution in px.PrologEngine(theory, engine).query(
            f"y_change({format_row(row)}, {format_outcome(outcome)}, [], C, _)"
        ):
            values = {"true": True, "false": False, "text(missing)": "missing"}
            changed = {**row, **{pair.args[0]: values.get(str(pair.args[1]), pair.args[1]) for pair in solution["C"]}}
            prediction = compute_reference_prediction(theory, changed)
            assert prediction == outcome if theory.schema.classes else outcome[0] <= prediction <= outcome[1]


def test_regions_are_exactly_where_each_rule_fires(engine):
    for seed in range(30 if engine == "swi" else 4):
        rng, theory = random.Random(seed), make_discrete_theory(seed)
        partial_row = dict(rng.sample(sorted(make_discrete_row(rng).items()), rng.randint(0, 2)))
        rows = [{**make_discrete_row(rng, unseen=False), **partial_row} for _ in range(30 if engine == "swi" else 3)]
        goal = (
            f"findall(_R-_T, y_possible({format_row(partial_row)}, _, _R, _T), _All), "
            f"member(_Row, {format_list(map(format_row, rows))}),"
            "findall(_R, (member(_R-_T, _All), y__failed(_T, _Row, [])), Rules)"
        )
        prolog, possible = px.PrologEngine(theory, engine), theory.possible(partial_row)
        fired = [[index + 1 for index in find_matching_rules(theory, row)[:1]] for row in rows]
        assert [solution["Rules"] for solution in prolog.query(goal)] == fired
        outputs = format_list(map(format_output_term, dict.fromkeys(region.output for region in possible.regions)))
        assert prolog.query(f"y_possible_outputs({format_row(partial_row)}, {outputs})") == [{}]


def test_tuprolog_with_its_default_flags_keeps_the_bindings():
    from tuprolog.solve.prolog import prolog_solver
    from tuprolog.theory.parsing import parse_theory

    solver = prolog_solver(static_kb=parse_theory(make_loan_theory().to_prolog() + make_price_theory().to_prolog()))
    assert "[=(income, 51), =(age, 26)]" in str(solver.solve_once(f"loan_change({ROW}, grant, [], C, _)")).replace(
        "'", ""
    )


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ("loan_predict([age = 3], _)", "income"),
        (f"loan_predict([agee = 3|{ROW}], _)", "agee"),
        (f"loan_predict([age = 3|{ROW}], _)", "two_values_for"),
        ("loan_possible([age = old], _, _, _)", "old"),
        ("loan_predict([age = _], _)", "(?i)instantiat"),
        ("loan_possible(age = 3, _, _, _)", "list_of_pairs"),
        (f"loan_why_not({ROW}, maybe, _, _)", "maybe"),
        (f"loan_change({ROW}, grant, [agee], _, _)", "agee"),
    ],
)
def test_invalid_query_raises_engine_error(engine, goal, message):
    with pytest.raises(px.EngineError, match=message):
        px.PrologEngine(make_loan_theory(), engine).query(goal)
