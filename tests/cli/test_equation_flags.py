"""--min-support, --linear, --link and --bounds."""

import math

import numpy as np
import pytest

import psyke_ext as px
from psyke_ext.cli.arguments import parse_arguments
from psyke_ext.cli.main import main
from tests.support.tables import make_uniform_table

PRICES = ["prices.csv", "--target", "price"]


@pytest.fixture(autouse=True)
def prices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = make_uniform_table()
    X.assign(price=np.exp(4 * X["a"] + 2 * X["b"])).to_csv("prices.csv", index=False)


def extract_rules(*flags):
    assert main(["extract", *PRICES, "--max-rules", "3", "-o", "rules.json", *flags]) == 0
    return px.Theory.load("rules.json").rules


@pytest.mark.parametrize(
    ("text", "bounds"),
    [("0..1.5", (0, 1.5)), ("-5..", (-5, None)), ("..1e3", (None, 1000)), ("None", (None, None))],
)
def test_bounds_are_parsed(text, bounds):
    assert parse_arguments(["extract", *PRICES, f"--bounds={text}"]).bounds == bounds


@pytest.mark.parametrize("text", ["5", "", "a..b", "2..1", "1..1", "0...5", "1..2..3", "nan.."])
def test_invalid_bounds_are_rejected(text, capsys):
    with pytest.raises(SystemExit):
        parse_arguments(["extract", *PRICES, f"--bounds={text}"])
    assert repr(text) in capsys.readouterr().err


def test_a_method_without_equations_rejects_the_equation_flags(capsys):
    assert main(["extract", *PRICES, "--method", "cart", "--link", "log"]) == 2
    assert "CART fits no equations, so it takes no --link" in capsys.readouterr().err


def test_linear_and_min_support_reach_the_method_and_refit_warns(capsys):
    rules = extract_rules("--linear", "--min-support", "90", "--set", "n_samples=500")
    assert min(rule.support for rule in rules) >= 90
    assert all(rule.output.inputs for rule in rules)
    assert main(["refit", "rules.json", *PRICES, "--min-support", "250"]) == 0
    assert "min_support=250 is not met by rule 1" in capsys.readouterr().err


def test_link_and_bounds_reach_the_method():
    rules = extract_rules("--method", "gridrex", "--link", "log", "--bounds", "..300")
    assert all(isinstance(rule.output, px.Product) for rule in rules)
    assert {rule.output.bounds for rule in rules} == {(-math.inf, 300)}


def test_link_and_bounds_reach_certify(capsys):
    certify = ["certify", *PRICES, "--tolerance", "40", "--fidelity", "0.8", "--link", "log"]
    assert main([*certify, "--max-rules", "2", "--bounds", "..900", "-o", "rules.json"]) == 0
    products = [rule.output for rule in px.Theory.load("rules.json").rules if isinstance(rule.output, px.Product)]
    assert {product.bounds for product in products} == {(-math.inf, 900)}
    assert main([*certify, "--theory", "rules.json"]) == 2
    assert "--link" in capsys.readouterr().err
