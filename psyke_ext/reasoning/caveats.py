"""The base class of results that hold for a theory, and not necessarily for the model."""

from typing import ClassVar, override

from psyke_ext.rules.display import TextResult, format_html


class TheoryResult(TextResult):
    """A result with a caveat that explains how to query the model itself.

    `str` returns the result alone. `repr`, which a console or a notebook displays, appends the caveat with the Python
    call. The command calls `with_caveat` to name its own flag.
    """

    _model_call: ClassVar[str]  # the method of `Explainer` that runs the same query on the model

    def with_caveat(self, how: str | None = None) -> str:
        """Return the text of the result, followed by a line that says that it is about the rules.

        Parameters
        ----------
        how : str, optional
            How to query the model, such as "add --model FILE". By default, the Python call.

        Returns
        -------
        str

        Examples
        --------
        >>> import psyke_ext as px
        >>> theory = px.Theory([px.Rule([], px.Constant(12))], px.Schema([px.Feature("age")], target="fare"))
        >>> print(theory.counterfactual({"age": 22}, 12).with_caveat("add --model FILE"))
        No change is needed: fare = 12, by rule 1.
        This is about the rules alone. To ask the model, add --model FILE.
        """
        return f"{self._format_result()}\n{self._format_caveat(how)}"

    def _format_result(self) -> str:
        return str(self)

    def _format_caveat(self, how: str | None = None) -> str:
        how = how or f"use px.Explainer(model, X).{self._model_call}"
        return f"{self._get_warning()} To ask the model, {how}."

    def _get_warning(self) -> str:
        return "This is about the rules alone."

    @override
    def __repr__(self) -> str:
        return self.with_caveat()

    @override
    def _repr_html_(self) -> str:
        return format_html(self.with_caveat())
