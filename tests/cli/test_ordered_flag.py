import pytest

import psyke_ext as px
from tests.support.tables import GRADES, make_graded_table

ORDER = "--ordered grade=poor,low,mid,high,top"


@pytest.fixture
def rows(run):
    X = make_graded_table()
    X = X.assign(stars=X["grade"].cat.codes, loan=(X["grade"] >= "mid").map({True: "grant", False: "deny"}))
    X.drop(columns="stars").to_csv("rows.csv", index=False)
    X.drop(columns="stars").to_parquet("rows.parquet")
    X.drop(columns="grade").to_csv("stars.csv", index=False)


def test_the_flag_defines_an_order_that_checks_use(run, rows):
    assert run(f"extract rows.csv --target loan {ORDER} --never-falls grade -o t.json")[0] == 0
    assert px.Theory.load("t.json").schema["grade"].categories == GRADES
    assert run("check t.json --never-falls grade")[0] == 0
    assert "whenever grade >= 'mid'" in run("check t.json --when 'grade > low' --then grant")[1]
    assert "Refuted" in run("check t.json --when 'poor < grade <= high' --then grant")[1]
    assert "The order of grade is 'poor' < 'low'" in run("extract rows.parquet --target loan --method cart")[1]
    assert (
        "is 0 < 1 < 2 < 3 < 4 < 5;"
        in run("extract stars.csv --target loan --method cart --ordered stars=0,1,2,3,4,5")[1]
    )


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("grade", "lowest first"),
        ("grade=poor,low,mid,high", "also holds 'top'"),
        ("grade=poor,low,mid,high,top,LOW", "lists 'low' twice"),
        ("rank=a,b", "no column named 'rank'"),
    ],
)
def test_an_invalid_order_is_rejected(run, rows, flag, message):
    status, _, errors = run(f"extract rows.csv --target loan --ordered {flag}")
    assert status != 0
    assert message in errors
