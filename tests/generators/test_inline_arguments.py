import pytest

import psyke_ext as px
from tests.support.tables import make_uniform_table, predict_corner


def test_inline_arguments_equal_keyword_arguments():
    assert px.make_generator(" KDE-B (radius=0.3, n_neighbors=2) ").get_params() == {"radius": 0.3, "n_neighbors": 2}
    prim = px.make_white_box("prim(positive=yes)", alpha=0.1)
    assert (prim.alpha, prim.positive) == (0.1, "yes")

    def extract_rules(generator):
        return str(px.PRELIM(predict_corner, generator=generator, n_samples=200).extract(make_uniform_table("ab")[:30]))

    assert (
        extract_rules("kde(bandwidth=2)")
        == extract_rules(px.make_generator("kde", bandwidth=2))
        != extract_rules("kde")
    )


@pytest.mark.parametrize(
    "rest", ["0.3)", "bandwidth=0.3", "bandwidth=abs(1))", "bandwidth=1, bandwidth=2)", "**{})", ")()", ").fit"]
)
def test_only_literal_keyword_arguments_are_parsed(rest):
    with pytest.raises(px.ParameterError, match="must have the form"):
        px.make_generator(f"kde({rest}")


def test_duplicate_argument_is_rejected():
    with pytest.raises(px.ParameterError, match="twice"):
        px.make_generator("kde(bandwidth=1)", bandwidth=2)
