"""A process in which tuProlog has started Java. It is a subprocess, so that a crash or a hang fails only this test."""

import json
import subprocess
import sys

import pytest

SCRIPT = """
import ast, gc, json, os, signal, sys
import psyke_ext as px

def get_error(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return [type(error).__name__, str(error)]

theory = px.Theory([px.Rule([], px.Constant(12))], px.Schema([px.Feature("age")], target="fare"))
engine = px.PrologEngine(theory, timeout=60)
results = {"before_fork": engine.query("fare_predict([age = 3], Fare)")}
with open("deep.json", "w") as file:
    file.write("[" * 100_000)
results["deep_theory"] = get_error(px.Theory.load, "deep.json")
results["user_json"] = get_error(json.loads, "[" * 100_000)
results["user_ast"] = get_error(ast.parse, "1+" * 100_000 + "1")

if (child_id := os.fork()) == 0:
    signal.alarm(20)
    errors = [get_error(engine.query, "true"), get_error(engine.predict, [[3]]), get_error(px.PrologEngine, theory)]
    del engine
    gc.collect()
    with open("child.json", "w") as file:
        json.dump(errors, file)
    sys.exit(0)
results["child_status"] = os.waitstatus_to_exitcode(os.waitpid(child_id, 0)[1])
with open("child.json") as file:
    results["child_errors"] = json.load(file)
results["after_fork"] = engine.query("fare_predict([age = 3], Fare)")
print(json.dumps(results))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_deep_nesting_and_forking_raise_errors_once_java_runs(tmp_path):
    process = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True, timeout=180)
    assert process.returncode == 0, process.stderr
    results = json.loads(process.stdout)

    assert results["deep_theory"][0] == "TheoryError"
    assert "depth must be at most 200; got 100,000" in results["deep_theory"][1]
    assert results["user_json"][0] == results["user_ast"][0] == "RecursionError"

    assert results["child_status"] == 0
    assert [name for name, _ in results["child_errors"]] == ["EngineError"] * 3
    assert all("forked after Java had started" in message for _, message in results["child_errors"])
    assert results["before_fork"] == results["after_fork"] == [{"Fare": 12}]
