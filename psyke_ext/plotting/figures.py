"""Shared axes, labels, fallback fonts and rendering. Sizes are (width, height) in inches."""

import io
import textwrap
import warnings
from functools import cache
from typing import Any
from unicodedata import east_asian_width

from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.text import Text

type PlotStyle = dict[str, Any]  # keyword arguments of a matplotlib call

_DOTS_PER_INCH = 130


def get_or_create_axes(ax: Any, size: tuple[float, float], columns: int = 1) -> Any:
    """Return `ax`, or new axes on a pyplot figure if it is None."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # may start a window system

    _, new_axes = pyplot.subplots(1, columns, figsize=size, layout="constrained")
    return new_axes


def create_offscreen_axes(size: tuple[float, float], columns: int = 1) -> Any:
    """Create axes that need no display and are not registered with pyplot."""
    return Figure(size, layout="constrained").subplots(1, columns)


def escape_label(text: object, width: int = 40) -> str:
    """Shorten `text` to `width` printable characters, and escape dollar signs, which would start mathtext."""
    label = str(text) if str(text).isprintable() else repr(text)
    if len(label) > width:
        suffix_length = width // 3  # long names often differ only at their end
        label = f"{label[: width - suffix_length - 1]}…{label[len(label) - suffix_length :]}"
    return label.replace("$", r"\$")


def wrap_label(text: object, width: int, max_lines: int = 3) -> str:
    """Wrap and escape `text`. Chinese and Japanese characters count as two columns."""
    label = str(text)
    n_wide = sum(east_asian_width(character) in "WF" for character in label)
    width = width * len(label) // (len(label) + n_wide) if n_wide else width
    unescaped = escape_label(label, width * max_lines).replace(r"\$", "$")  # a line must not end within an escape
    return "\n".join(textwrap.wrap(unescaped, width)).replace("$", r"\$")


def render_figure(figure: Figure, suffix: str) -> bytes:
    """Return the figure as the content of a file, in the format that `suffix` (such as ".png") names."""
    file_format = suffix.removeprefix(".").lower()
    if file_format == "svg":
        return _render_svg(figure)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=_DOTS_PER_INCH)
    return buffer.getvalue()


def _render_svg(figure: Figure) -> bytes:
    """Render with fixed identifiers and no date, so that the same figure gives the same bytes."""
    buffer = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "psyke-ext"}), warnings.catch_warnings():
        # Text stays text, for the browser's fonts to draw, so it does not matter what matplotlib's fonts lack.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", dpi=_DOTS_PER_INCH, metadata={"Date": None})
    return buffer.getvalue()


def add_fallback_fonts(figure: Artist) -> None:
    """Add to each text of `figure` the installed fonts that have the characters which its font lacks.

    matplotlib's default font has no Chinese or Japanese glyphs, and it tries only the families that a text lists.
    """
    for text in figure.findobj(Text):
        if text.get_text().isascii():
            continue
        font = get_font(findfont(text.get_fontproperties()))
        missing_characters = [character for character in text.get_text() if not font.get_char_index(ord(character))]
        families = [family for character in missing_characters if (family := _find_font_family(character))]
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *families])))


def _find_font_family(character: str) -> str | None:
    if not character.isprintable():
        return None
    return next((family for family, codes in _load_font_charmaps().items() if ord(character) in codes), None)


@cache
def _load_font_charmaps() -> dict[str, frozenset[int]]:
    """Return the code points of each family's regular font."""
    characters = {}
    for font in sorted(fontManager.ttflist, key=lambda font: ("Sans" not in font.name, font.name)):
        is_regular = font.style == "normal" and font.weight in (400, "normal")
        is_last_resort = font.name.replace(" ", "").startswith("LastResort")
        if is_regular and not is_last_resort and font.name not in characters:
            try:
                characters[font.name] = frozenset(get_font(font.fname).get_charmap())
            except OSError, RuntimeError:  # matplotlib's list can name a font that has since been removed
                continue
    return characters
