"""Every public name has numpydoc, and every example in a docstring runs."""

import doctest
import inspect
import pkgutil
import re
import runpy
from importlib import import_module
from pathlib import Path

import pytest

import psyke_ext as px

PACKAGE = Path(px.__file__).parent
WITH_EXAMPLES = [
    module.name
    for module in pkgutil.walk_packages([str(PACKAGE)], "psyke_ext.")
    if ">>>" in Path(module.module_finder.find_spec(module.name).origin).read_text("utf-8")
]
PUBLIC = {name: getattr(px, name) for name in px.__all__}
PUBLIC = {name: item for name, item in PUBLIC.items() if not (isinstance(item, type) and issubclass(item, Exception))}
for owner in (px.Theory, px.Extractor, px.Oracle, px.Explainer, px.PrologEngine, px.OwlReasoner):
    for name, method in inspect.getmembers(owner, inspect.isroutine):
        if not name.startswith("_") and method.__module__.startswith("psyke_ext"):
            PUBLIC[f"{owner.__name__}.{name}"] = method


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_run(name, tmp_path, monkeypatch, swipl):
    monkeypatch.chdir(tmp_path)
    report = []
    for example in doctest.DocTestFinder().find(import_module(name), globs={}):
        doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    assert not report, "".join(report)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_describes_its_parameters_and_its_result_and_has_an_example(name):
    item = PUBLIC[name]
    text = inspect.cleandoc(item.__doc__ or "")
    assert ">>>" in text
    signature = inspect.signature(item)
    described = {
        word for line in re.findall(r"^\*{0,2}(\w[\w, ]*?)(?: :.*)?$", text, re.M) for word in line.split(", ")
    }
    assert set(signature.parameters) - {"self", "shown_as"} <= described
    if inspect.isroutine(item) and signature.return_annotation not in (None, "None"):
        assert "Returns\n-------" in text


def test_the_reference_is_up_to_date():
    script = runpy.run_path(str(PACKAGE.parent / "docs/build_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["build_reference"](), "run make docs"
