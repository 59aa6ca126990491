"""The rendering that results share: text in a terminal, and HTML in a notebook."""

from abc import ABC, abstractmethod
from html import escape
from typing import override

import pandas as pd

# The CSS classes that keep MathJax from typesetting the text between two dollar signs.
NO_MATH = "tex2jax_ignore mathjax_ignore"


class TextResult(ABC):
    """A result whose `repr` is its text. A dataclass that inherits from it must set `repr=False`."""

    @abstractmethod
    @override
    def __str__(self) -> str: ...

    @override
    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return format_html(str(self))


class TableResult(TextResult):
    """A result that a notebook displays as a caption above a table."""

    @abstractmethod
    def _format_caption(self) -> str: ...

    @abstractmethod
    def _build_display_frame(self) -> pd.DataFrame: ...

    @override
    def _repr_html_(self) -> str:
        return format_html(self._format_caption(), self._build_display_frame())


def format_html(text: str, table: pd.DataFrame | None = None) -> str:
    """Return `text`, escaped and with its line breaks, followed by `table`."""
    body = ""
    if table is not None:
        cells = table.to_html(float_format="{:.3f}".format, na_rep="", border=0, justify="left")
        body = cells.replace("<td>", '<td style="text-align: left">').replace("&lt;NA&gt;", "")
    return f'<div class="{NO_MATH}"><p style="white-space: pre-wrap">{escape(text)}</p>{body}</div>'
