import runpy
import shutil
from pathlib import Path

from psyke_ext.extractors.registry import METHODS

ROOT = Path(__file__).parents[1]
OUTPUT_DIRECTORIES = ("theories", "ontologies")


def test_each_method_has_an_example_and_the_files_that_they_write_are_current(tmp_path):
    shutil.copytree(ROOT / "extractors", tmp_path / "extractors")
    for directory in OUTPUT_DIRECTORIES:
        shutil.copytree(ROOT / directory, tmp_path / directory, ignore=shutil.ignore_patterns("*_*.*"))
    examples = sorted((tmp_path / "extractors").glob("*_example.py"))
    assert {path.stem.removesuffix("_example") for path in examples} >= set(METHODS)
    for example in examples:
        runpy.run_path(str(example))
    for directory in OUTPUT_DIRECTORIES:
        generated, committed = (
            {p.name: p.read_text("utf-8") for p in (root / directory).iterdir()} for root in (tmp_path, ROOT)
        )
        assert generated == committed, "run `make examples`"


def test_the_demo_prints_rules_scores_and_a_solution(capsys):
    runpy.run_path(str(ROOT / "extractors/demo.py"))
    out = capsys.readouterr().out
    assert "rules for cultivar" in out
    assert "fidelity (against the predictor)" in out
    assert out.endswith("Cultivar = class_0\n")
