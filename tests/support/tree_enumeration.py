"""Small tree ensembles, random statements about them, and their ground truth by exhaustive enumeration.

The table has a float and a category with missing values, an integer, and a code. `enumerate_rows` extends beyond each
range, visits every interval between two thresholds, and adds missing values and an unseen category, so every row is
equivalent to one of these for any tree. It also holds the float32 neighbors of each likely threshold, where the
precision of a pipeline decides the result.
"""

import itertools
import warnings
from dataclasses import dataclass, field

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble, tree
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
)

import psyke_ext as px
from psyke_ext.reasoning.statements import Statement
from psyke_ext.timeouts import Deadline
from psyke_ext.verification.claims import Claim
from psyke_ext.verification.trees.ensembles import ProofUnavailableError

JOBS = ["clerk", "none", "owner", "pilot"]
TASKS = ("binary", "multiclass", "regression", "cutoff", "probability", "decision", "counts", "cut number")
DTYPES = {
    "64-bit": {"debt": "float64", "age": "int64", "plan": "int64"},
    "narrow": {"debt": "float32", "age": "int16", "plan": "int8"},
    "mixed": {"debt": "float32", "age": "int32", "plan": "int8"},
    "nullable": {"debt": "Float32", "age": "Int16", "plan": "Int64"},
}
INTEGER_COLUMNS = ["age", "plan"]


def make_training_rows(rng, n_rows=200):
    X = pd.DataFrame(
        {
            "debt": rng.integers(-2, 4, n_rows) / 2,
            "job": pd.Categorical(rng.choice(JOBS, n_rows)),
            "age": rng.integers(0, 5, n_rows),
            "plan": rng.integers(0, 3, n_rows),
        }
    )
    X.loc[rng.random(n_rows) < 0.15, "debt"] = np.nan
    X.loc[rng.random(n_rows) < 0.1, "job"] = np.nan
    by_job = rng.normal(size=len(JOBS) + 1)[X["job"].cat.codes]
    score = X["debt"].fillna(rng.normal()) + by_job + 0.5 * X["age"] - (X["plan"] == 1) * rng.normal()
    return X, score.to_numpy() + rng.normal(scale=0.3, size=n_rows)


def enumerate_rows(has_missing, has_new_job):
    """Return a row for each combination of values. The integers have missing values only with `has_missing`."""
    missing = [np.nan] if has_missing else []
    midpoints = np.arange(-0.75, 1.5, 0.5, dtype=np.float32)
    neighbors = midpoints + np.spacing(midpoints) * np.array([[-2], [-1], [1], [2]], dtype=np.float32)
    debts = [*np.arange(-1.25, 1.76, 0.125), *neighbors.ravel().tolist(), np.nan]
    jobs = [*JOBS, np.nan, *(["new"] if has_new_job else [])]
    product = itertools.product(debts, jobs, [*range(-1, 6), *missing], [*range(-1, 4), *missing])
    rows = pd.DataFrame(product, columns=["debt", "job", "age", "plan"])
    return rows.astype({"job": pd.CategoricalDtype([*JOBS, *(["new"] if has_new_job else [])])})


def predict_in_dtypes(oracle, rows, dtypes, promoted=None):
    """Predict each row in the dtypes that it has alone: a missing value promotes a numpy integer to float64."""
    predictions = []
    for is_missing, group in rows.groupby([rows[name].isna() for name in INTEGER_COLUMNS]):
        incomplete = [name for name, flag in zip(INTEGER_COLUMNS, is_missing, strict=True) if flag or name == promoted]
        row_dtypes = dtypes | {name: "float64" for name in incomplete if dtypes[name].islower()}
        predictions.append(pd.Series(oracle.predict(group.astype(row_dtypes)), index=group.index))
    return pd.concat(predictions).loc[rows.index].to_numpy()


def _add_numeric_step(step, model):
    """Put `model` behind one `step` for all numbers, so that they share a precision."""
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    return make_pipeline(make_column_transformer((step, ["debt", "age", "plan"]), (encoder, ["job"])), model)


def _add_ordinal_encoder(model):
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    return make_pipeline(make_column_transformer((encoder, ["job"]), remainder="passthrough"), model)


def _add_one_hot_encoder(model, sparse_threshold=0):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    parts = [(OneHotEncoder(handle_unknown="ignore"), ["job", "plan"]), (numbers, ["debt"])]
    remainder_step = SimpleImputer(strategy="median")
    return make_pipeline(
        make_column_transformer(*parts, remainder=remainder_step, sparse_threshold=sparse_threshold), model
    )


def make_model(kind, task, seed, class_count):
    """Return an unfitted model, or None if `kind` does not support `task`."""
    name = "Regressor" if task in ("regression", "counts", "cut number") else "Classifier"
    is_counts = task == "counts"
    size_parameters = {"n_estimators": 4, "max_depth": 3, "random_state": seed}
    if kind.endswith(("tree", "forest", "extra trees")):
        if task in ("decision", "counts"):
            return None
        if kind == "categorical extra trees":
            return _add_ordinal_encoder(
                getattr(ensemble, f"ExtraTrees{name}")(categorical_features=[0, 3], **size_parameters)
            )
        if kind.startswith("categorical") and class_count > 2:  # the best splitter takes at most two classes
            return None
        if kind == "categorical tree":
            return getattr(tree, f"DecisionTree{name}")(
                max_depth=5, categorical_features=["job", "plan"], random_state=seed
            )
        if kind == "categorical forest":
            return _add_ordinal_encoder(
                getattr(ensemble, f"RandomForest{name}")(categorical_features=[0, 3], **size_parameters)
            )
        if kind == "scaled forest":
            return _add_numeric_step(StandardScaler(), getattr(ensemble, f"RandomForest{name}")(**size_parameters))
        if kind == "tree":
            return _add_ordinal_encoder(getattr(tree, f"DecisionTree{name}")(max_depth=5, random_state=seed))
        if kind == "forest":  # on few rows each, so that leaves are often pure and votes tie
            return _add_ordinal_encoder(getattr(ensemble, f"RandomForest{name}")(4, max_samples=12, random_state=seed))
        return _add_one_hot_encoder(getattr(ensemble, f"ExtraTrees{name}")(**size_parameters))
    if kind == "boosting":
        return (
            None
            if is_counts
            else _add_one_hot_encoder(
                getattr(ensemble, f"GradientBoosting{name}")(learning_rate=0.5, **size_parameters)
            )
        )
    if kind == "binned boosting":
        binning = make_pipeline(SimpleImputer(), KBinsDiscretizer(3, encode="ordinal", strategy="uniform"))
        model = getattr(ensemble, f"HistGradientBoosting{name}")(max_iter=4, min_samples_leaf=5, learning_rate=0.5)
        return None if is_counts else _add_numeric_step(binning, model)
    if kind == "histogram":
        loss = {"loss": "poisson"} if is_counts else {}
        parameters = {"max_iter": 4, "max_depth": 3, "learning_rate": 0.5, "min_samples_leaf": 5, **loss}
        return getattr(ensemble, f"HistGradientBoosting{name}")(categorical_features=["job", "plan"], **parameters)
    if kind in ("sparse xgboost", "scaled xgboost") and task == "decision":  # a pipeline offers no margins
        return None
    if "xgboost" in kind:
        objective = {"objective": "count:poisson"} if is_counts else {}
        parameters = {
            "learning_rate": 0.5,
            "n_jobs": 1,
            "enable_categorical": True,
            "max_cat_to_onehot": 1,
            **objective,
        }
        dropout = {"rate_drop": 0.5, "one_drop": 1} if kind == "dart xgboost" else {}
        model = getattr(xgboost, f"XGB{name}")(**size_parameters, **parameters, **dropout)
        if kind == "scaled xgboost":
            return _add_numeric_step(MinMaxScaler(), model)
        return _add_one_hot_encoder(model, sparse_threshold=1) if kind == "sparse xgboost" else model
    objective = {"objective": "poisson"} if is_counts else {}
    parameters = {"learning_rate": 0.5, "n_jobs": 1, "verbose": -1, "min_child_samples": 5, "min_data_per_group": 5}
    if kind == "dart lightgbm":
        parameters |= {"boosting_type": "dart", "drop_rate": 0.5, "skip_drop": 0}
    model = getattr(lightgbm, f"LGBM{name}")(
        **size_parameters, **parameters, **objective, zero_as_missing=seed % 3 == 2
    )
    return _add_numeric_step(RobustScaler(), model) if kind == "scaled lightgbm" else model


MODEL_KINDS = (
    *("tree", "forest", "extra trees", "boosting", "histogram"),
    *("xgboost", "bare xgboost", "sparse xgboost", "lightgbm", "bare lightgbm"),
    *("categorical tree", "categorical forest", "categorical extra trees", "dart xgboost", "dart lightgbm"),
    *("scaled forest", "scaled xgboost", "scaled lightgbm", "binned boosting", "reordered lightgbm"),
)


@dataclass
class EnumeratedModel:
    """A fitted model, and its predictions for all rows."""

    explainer: px.Explainer
    rows: pd.DataFrame
    predictions: np.ndarray
    rng: np.random.Generator
    dtypes: dict[str, str]
    promoted_predictions: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_seed(cls, kind, task, seed, dtypes="64-bit"):
        rng = np.random.default_rng(seed)
        X, score = make_training_rows(rng)
        X = X.astype(DTYPES[dtypes])
        n_classes = 3 if task == "multiclass" or (task in ("cutoff", "decision", "probability") and seed % 2) else 2
        model = make_model(kind, task, seed, n_classes)
        if model is None:
            return None
        if dtypes == "nullable" and isinstance(model, Pipeline) and model[0].remainder == "passthrough":
            model[0].set_output(transform="pandas")  # an array cannot hold pandas.NA
        y = pd.qcut(score, n_classes, labels=False)
        model.fit(X, {"regression": score, "cut number": score, "counts": np.exp(score / 2).round()}.get(task, y))
        if kind.startswith("bare"):
            model = model.get_booster() if "xgboost" in kind else model.booster_
        positive = int(rng.integers(n_classes))
        options = {
            "binary": {"task": "classification"},
            "cutoff": {"cutoff": 0.25, "positive": positive},
            "probability": {"response": "probability", "positive": positive},
            "decision": {"response": "decision", "positive": positive},
            "cut number": {"cutoff": 1.0},
        }
        oracle = px.Oracle(model, **options.get(task, {}))
        if kind == "reordered lightgbm":
            X = X.iloc[:, ::-1]
        explainer = px.Explainer(oracle, X)
        # XGBoost's estimator raises an error for a new category, unless its adapter treats that as missing.
        rows = enumerate_rows(
            has_missing=True, has_new_job=kind not in ("xgboost", "dart xgboost") or task == "decision"
        )
        return cls(explainer, rows, predict_in_dtypes(oracle, rows, DTYPES[dtypes]), rng, DTYPES[dtypes])

    def sample_condition(self):
        rng = self.rng
        missing = bool(rng.random() < 0.4)
        name = rng.choice(["debt", "debt", "job", "age", "plan"])
        if name == "job":
            return px.OneOf("job", rng.choice(JOBS, 2).tolist(), negated=bool(rng.integers(2)), missing=missing)
        threshold = rng.integers(-4, 6) / 4 if name == "debt" else rng.integers(0, 7) / 2
        return px.Interval(str(name), **{rng.choice(["low", "high"]): threshold}, missing=missing)

    def sample_body(self, n_conditions):
        conditions = [self.sample_condition() for _ in range(n_conditions)]
        if n_conditions > 1 and self.rng.random() < 0.25:
            conditions[-1] = px.AtLeast(int(self.rng.integers(1, 3)), [self.sample_condition() for _ in range(3)])
        return conditions

    def evaluate_body(self, body, rows):
        if not body:
            return np.ones(len(rows), dtype=bool)
        schema = px.Schema(self.explainer.schema.features)
        with warnings.catch_warnings(action="ignore", category=px.PsykeWarning):
            return px.Theory([px.Rule(body, px.Constant(1)), px.Rule([], px.Constant(0))], schema).predict(rows) == 1

    def compute_region_mask(self, rows, when, earlier, seen_only):
        region_mask = self.evaluate_body(when, rows)
        for body in earlier:
            region_mask &= ~self.evaluate_body(body, rows)
        if seen_only:
            region_mask &= (rows["job"].isin(JOBS) | rows["job"].isna()) & rows[["age", "plan"]].notna().all(axis=1)
        return np.asarray(region_mask)

    def compute_violation(self, region_mask, claim):
        """Return the largest violation of `claim` among the rows that `inside` flags."""
        name = claim.get("ignores")
        if name not in INTEGER_COLUMNS:
            return _compute_max_violation(self.rows[region_mask], self.predictions[region_mask], claim)
        # The rows of a pair share one frame, so a missing value in either promotes the column in both.
        if name not in self.promoted_predictions:
            self.promoted_predictions[name] = predict_in_dtypes(self.explainer.oracle, self.rows, self.dtypes, name)
        is_missing = self.rows[name].isna().to_numpy()
        table = self.rows.assign(
            prediction=self.promoted_predictions[name].astype(float), job=self.rows["job"].cat.codes
        )
        pairs = table[region_mask & is_missing].merge(
            table[region_mask], on=[other for other in self.rows if other != name]
        )
        complete = region_mask & ~is_missing
        violations = [(pairs["prediction_x"] - pairs["prediction_y"]).abs().max()]
        return np.nanmax(
            [0.0, *violations, _compute_max_violation(self.rows[complete], self.predictions[complete], claim)]
        )

    def check_random_statement(self):
        """Check a random statement. Return its verdict, or "wrong" if enumeration contradicts that, and a message.

        Some statements go through `Explainer.check`, and the others to the exact search alone, where sampling cannot
        hide a bug. A range or a tolerance lies just to one side of the true value, where a proof is hardest.
        """
        rng = self.rng
        region_mask = np.zeros(1, dtype=bool)
        while not region_mask.any():
            when = self.sample_body(rng.integers(0, 5))
            earlier = [self.sample_body(2) for _ in range(rng.integers(0, 3) * rng.integers(2))]
            seen_only = bool(rng.integers(2))
            region_mask = self.compute_region_mask(self.rows, when, earlier, seen_only)
        predictions = self.predictions[region_mask]
        has_classes = self.explainer.schema.classes is not None
        offset = rng.choice([-1e-2, 0, 0, 1e-2])

        kind = rng.choice(["then", "then", "ignores", "never_falls", "never_rises"])
        if kind == "then":
            ranges = [(None, float(predictions.max()) + offset), (float(predictions.min()) - offset, None)]
            claim = {"then": rng.choice(predictions) if has_classes else ranges[rng.integers(2)]}
        else:
            claim = {kind: str(rng.choice(["debt", "age", "plan", *(["job"] if kind == "ignores" else [])]))}
            if not has_classes and rng.integers(2):
                claim["tolerance"] = max(self.compute_violation(region_mask, claim) + offset, 0)
        is_false = self.compute_violation(region_mask, claim) > claim.get("tolerance", 0)

        checker = self.explainer._checker
        checker.prover.refresh_model()
        order = sorted(self.explainer.schema.classes or ()) or None
        statement = Statement.from_arguments(self.explainer.schema, when, **claim, order=order, seen_only=seen_only)
        try:
            if earlier or rng.integers(2):
                exact_claim = Claim(checker.domain, statement, tuple(map(tuple, earlier)))
                verdict = checker.decide_exactly(exact_claim, Deadline(20))
            else:
                verdict = self.explainer.check(when, **claim, order=order, seen_only=seen_only, time_limit=20)
        except ProofUnavailableError as reason:
            return "unknown", f"{statement}: {reason}"
        if verdict.verdict == "unknown":
            return "unknown", str(verdict)
        if verdict.holds:
            return ("wrong", str(statement)) if is_false else ("proved", "")
        # A forest of random thresholds can have a narrow cell between two rows, so each refutation is verified.
        counterexample = verdict.counterexample
        refutes = _compute_max_violation(
            counterexample, self.explainer.oracle.predict(counterexample), claim
        ) > claim.get("tolerance", 0)
        is_correct = refutes and self.compute_region_mask(counterexample, when, earlier, seen_only).all()
        return ("refuted", "") if is_correct else ("wrong", str(verdict))


def _compute_max_violation(rows, predictions, claim):
    """Return the largest violation of `claim` by the rows. Classes are integers here, and so are ordered."""
    predictions = predictions.astype(np.float64)
    if "then" in claim:
        low, high = claim["then"] if isinstance(claim["then"], tuple) else (claim["then"],) * 2
        return max(
            -np.inf if low is None else low - predictions.min(), -np.inf if high is None else predictions.max() - high
        )
    kind, name = next(iter(claim.items()))
    table = rows.assign(prediction=-predictions if kind == "never_rises" else predictions, job=rows["job"].cat.codes)
    others = [other for other in rows.columns if other != name]
    if kind == "ignores":
        groups = table.groupby(others, dropna=False)["prediction"]
        return (groups.max() - groups.min()).max()
    table = table.dropna(subset=name).sort_values(name)
    decreases = table.groupby(others, dropna=False)["prediction"].cummax() - table["prediction"]
    return decreases.max() if len(decreases) else 0.0
