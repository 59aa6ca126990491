"""The adapter of ONNX models, which onnxruntime runs."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd

from psyke_ext.errors import DataError, ParameterError, require_extra
from psyke_ext.predictors.base import Adapter
from psyke_ext.predictors.outputs import are_probabilities
from psyke_ext.predictors.request import ClassScore
from psyke_ext.rules.encoding import Table

# The element types whose names mean something else to numpy, or nothing.
_NUMPY_TYPES = {"float": np.float32, "double": np.float64, "string": object}
_LAYOUT_OPERATORS = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze", "ZipMap")
_PROBABILITY_TRANSFORMS = (b"LOGISTIC", b"SOFTMAX", b"SOFTMAX_ZERO")
_MIN_MARGIN = 1e-4  # below this, float32 rounding can give a score and its label different signs
_NO_DECISION_SCORES_MESSAGE = (
    "response='decision' needs decision scores, but the ONNX model outputs probabilities; "
    "use response='probability', or convert the model with raw scores"
)


class OnnxAdapter(Adapter):
    """A model that takes one matrix, or one input for each column.

    Its first output is the prediction, or a score for each class. A later output that has "prob" in its name, as
    converters write it, holds the scores of the classes.

    Parameters
    ----------
    content : bytes
        The .onnx file.

    Attributes
    ----------
    has_numeric_output : bool
        Whether the first output is a tensor of numbers, which may then encode classes.
    """

    def __init__(self, content: bytes) -> None:
        self.content = content
        inputs = self._session.get_inputs()
        output_type = self._session.get_outputs()[0].type
        self.has_numeric_output = output_type.startswith("tensor") and output_type != "tensor(string)"
        if len(inputs) > 1:
            self.feature_names_in_ = np.array([spec.name for spec in inputs], dtype=object)
        elif isinstance(inputs[0].shape[-1], int):
            self.n_features_in_ = inputs[0].shape[-1]

    @cached_property
    def _session(self) -> Any:
        with require_extra("onnx"):
            import onnxruntime
        onnxruntime.disable_telemetry_events()
        return onnxruntime.InferenceSession(self.content, providers=["CPUExecutionProvider"])

    @override
    def __getstate__(self) -> dict[str, Any]:
        """Omit the session, which cannot be pickled. Each process starts its own."""
        return {name: value for name, value in vars(self).items() if name != "_session"}

    @property
    def has_float_output(self) -> bool:
        """Whether the first output holds quantities or scores, and not labels."""
        return self._session.get_outputs()[0].type in ("tensor(float16)", "tensor(float)", "tensor(double)")

    @override
    def predict(self, X: Table) -> Any:
        return self._compute_output(self._session.get_outputs()[0].name, X)

    @override
    def get_score_method(self, score: ClassScore) -> Callable[[Table], Any] | None:
        if self._score_output is None:
            return None
        return self._compute_decision_scores if score == "decision" else self._compute_class_scores

    @override
    def validate_response(self, score: ClassScore) -> None:
        if score != "decision":
            return
        node = self._find_producer(self._score_output or self._session.get_outputs()[0].name)
        if node is None:
            return
        attributes = {attribute.name: attribute for attribute in node.attribute}
        transform = attributes["post_transform"].s if "post_transform" in attributes else b"NONE"
        if node.op_type in ("Sigmoid", "Softmax") or "prob_a" in attributes or transform in _PROBABILITY_TRANSFORMS:
            raise ParameterError(_NO_DECISION_SCORES_MESSAGE)
        if "vectors_per_class" in attributes and len(self.labels) > 2:
            raise ParameterError(
                "the ONNX model scores pairs of classes; convert it again with decision_function_shape='ovr'"
            )

    @cached_property
    def _score_output(self) -> str | None:
        """The name of the output with class scores. Converters use "probabilities" for decision scores too."""
        return next((spec.name for spec in self._session.get_outputs()[1:] if "prob" in spec.name.lower()), None)

    def _find_producer(self, name: str) -> Any:
        """Return the graph node that computes the output `name`, skipping nodes that only change its type or shape."""
        producers = {output: node for node in self._load_graph().node for output in node.output}
        node = producers.get(name)
        while node is not None and node.op_type in _LAYOUT_OPERATORS:
            node = producers.get(node.input[0])
        return node

    def _load_graph(self) -> Any:
        with require_extra("onnx"):
            import onnx
        return onnx.load_from_string(self.content).graph

    def _compute_class_scores(self, X: Table, allow_single_column: bool = False) -> pd.DataFrame:
        """Return a column of scores for each class. A single column is the decision score of the second of two."""
        scores = self._compute_output(str(self._score_output), X)
        if isinstance(scores, pd.DataFrame):
            return scores
        scores = scores.reshape(len(X), -1)
        if allow_single_column and scores.shape[1] == 1:
            scores = np.column_stack([-scores, scores])
        if self.labels and len(self.labels) != scores.shape[1]:
            message = f"its output {self._score_output!r} has {scores.shape[1]} columns for {len(self.labels)} classes"
            raise DataError(message)
        return pd.DataFrame(scores, columns=self.labels or None)

    def _compute_decision_scores(self, X: Table) -> pd.DataFrame:
        """Return the class scores, oriented so that they agree with the labels that the model predicts."""
        scores = self._compute_class_scores(X, allow_single_column=True)
        if are_probabilities(scores.to_numpy()):
            raise ParameterError(_NO_DECISION_SCORES_MESSAGE)
        if scores.shape[1] != 2 or self.has_float_output:
            return scores
        margins = (scores.iloc[:, 1] - scores.iloc[:, 0]).to_numpy()
        is_second_class = np.ravel(self.predict(X)) == scores.columns[1]
        agreements = ((margins > 0) == is_second_class)[np.abs(margins) > _MIN_MARGIN]
        if agreements.all():
            return scores
        if agreements.any():
            raise DataError(f"the signs of its output {self._score_output!r} do not agree with the predicted labels")
        return scores.iloc[:, ::-1].set_axis(scores.columns, axis=1)  # a binary SVMClassifier swaps the two columns

    @cached_property
    def labels(self) -> list[Any]:
        """The labels that the graph gives to its columns of scores. Empty if it only numbers them."""
        graph = self._load_graph()
        constants = {tensor.name: tensor for tensor in graph.initializer}
        labels: list[Any] = []
        for node in graph.node:  # the last one that names labels is nearest to the output
            for attribute in node.attribute:
                if attribute.name.startswith("classlabels_"):
                    labels = [*attribute.ints, *(text.decode() for text in attribute.strings)] or labels
            if node.op_type == "ArrayFeatureExtractor" and node.input[0] in constants and "class" in node.input[0]:
                from onnx.numpy_helper import to_array

                labels = to_array(constants[node.input[0]]).ravel().tolist()
        return labels

    def _compute_output(self, name: str, X: Table) -> Any:
        tensors = self._build_input_tensors(X)
        n_rows = len(X)
        batch_size = self._get_fixed_batch_size() or n_rows
        outputs = []
        for start in range(0, n_rows, batch_size):
            # The last row is repeated to fill the last batch.
            rows = np.minimum(np.arange(start, start + batch_size), n_rows - 1)
            (output,) = self._session.run([name], {key: tensor[rows] for key, tensor in tensors.items()})
            outputs.append(np.atleast_1d(output))
        output = np.concatenate(outputs)[:n_rows]
        # A classifier may give each row a map from class to score.
        return pd.DataFrame(list(output)) if isinstance(output[0], dict) else output

    def _get_fixed_batch_size(self) -> int | None:
        """Return the batch size that the model requires, as one that was traced from an example often does."""
        size = self._session.get_inputs()[0].shape[0]
        return size if isinstance(size, int) and size > 0 else None

    def _build_input_tensors(self, X: Table) -> dict[str, np.ndarray]:
        inputs = self._session.get_inputs()
        if len(inputs) == 1:
            return {inputs[0].name: _convert_input(X, inputs[0])}
        tensors = {}
        for spec in inputs:
            column = _convert_input(X[spec.name], spec)
            tensors[spec.name] = column if len(spec.shape) == 1 else column[:, np.newaxis]
        return tensors


def _convert_input(values: Any, spec: Any) -> np.ndarray:
    """Convert a table or a column to the element type of the input `spec`, unless that would change an integer."""
    dtype = np.dtype(_get_numpy_type(spec))
    if dtype.kind not in "biu":
        return np.asarray(values, dtype=dtype)
    original = np.asarray(values)
    if np.can_cast(original.dtype, dtype):
        return original.astype(dtype)
    numbers = np.where(pd.isna(original), np.nan, original).astype(np.float64)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    is_valid = (numbers >= low) & (numbers < high + 1) & (numbers == np.floor(numbers))
    if not is_valid.all():
        raise DataError(f"the ONNX input {spec.name!r} takes only {dtype} values; got {numbers[~is_valid][0]}")
    return original.astype(dtype)


def _get_numpy_type(spec: Any) -> Any:
    """Return the numpy type of an input whose type is a string such as "tensor(int64)"."""
    element = spec.type.removeprefix("tensor(").removesuffix(")")
    return _NUMPY_TYPES.get(element, element)
