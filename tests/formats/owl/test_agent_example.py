import runpy
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[3]


def test_example_agent_runs_the_rules_in_its_vocabulary_without_this_library(tmp_path, capsys):
    for directory in ("extractors", "ontologies"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    runpy.run_path(str(tmp_path / "extractors/agents_example.py"))
    output = capsys.readouterr().out
    assert "RandomForestClassifier on 100% of 15 held-out rows" in output
    assert "Healthy: fern, heather, sage\nAiling: basil, mint, thyme\n" in output
    assert "greenhouse" not in (tmp_path / "ontologies/nursery_rules.owl").read_text("utf-8")
