"""The PRELIM paper's experiment: every generator with CART and a forest, and KDE with every white and black box."""

import argparse
import logging
from pathlib import Path

import pandas as pd
from protocols import RESULTS_DIRECTORY, print_table

import psyke_ext as px
from psyke_ext.plotting.comparisons import compute_study_figure_size
from psyke_ext.plotting.figures import create_offscreen_axes

STUDY_PARAMETERS = {"n_splits": 5, "n_samples": 30_000, "n_candidates": 5}


def load_tables(directory):
    tables = {path.name.partition(".")[0]: pd.read_csv(path) for path in sorted(directory.glob("prelim/*.csv*"))}
    return {name: (table.iloc[:, :-1], table.iloc[:, -1]) for name, table in tables.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("psyke_ext.model_selection").setLevel(logging.INFO)
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    study = px.study(
        load_tables(options.data),
        white_boxes=("cart", "dtcv", "irep", "ripper", "bi", "prim"),
        black_boxes=("rf", "bt"),
        only=lambda generator, white_box, black_box: generator == "kde" or (white_box, black_box) == ("cart", "rf"),
        checkpoint=RESULTS_DIRECTORY / "prelim.sqlite",
        n_jobs=options.jobs,
        **STUDY_PARAMETERS,
    )
    print(study, "\n")
    print_table(100 * study.results.groupby(["black_box", "n_rows"])[["black_box_accuracy_gain"]].mean())
    study.plot(ax=create_offscreen_axes(compute_study_figure_size(study.means()))).figure.savefig(
        RESULTS_DIRECTORY / "prelim.png"
    )
