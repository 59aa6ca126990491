"""Save and load theories. The file extension selects a format from formats/registry.py."""

from os import PathLike
from pathlib import Path

from psyke_ext.errors import TheoryError
from psyke_ext.formats.registry import JSON, ExportOptions, find_format, get_output_format
from psyke_ext.io.writers import write_atomically
from psyke_ext.rules.theory import Theory

MAX_THEORY_BYTES = 50_000_000
_JSON_PREFIX = b'{\n "format": "psyke-ext theory"'
_SNIFF_BYTES = 20_000


def save_theory(theory: Theory, path: str | PathLike[str]) -> None:
    """Implement `Theory.save`, which documents the parameters."""
    write_atomically(Path(path), get_output_format(path).write(theory, ExportOptions()))


def load_theory(path: str | PathLike[str]) -> Theory:
    """Implement `Theory.load`, which documents the parameters."""
    try:
        content = _read_limited_bytes(Path(path))
        # A release that did not know an extension, such as .sql, has saved JSON under it.
        theory_format = JSON if content.startswith(_JSON_PREFIX) else find_format(path) or JSON
        if theory_format.read is None:
            raise TheoryError("this format is for export only; load the theory's .json, .txt or .owl file")
        return theory_format.read(content)
    except TheoryError as error:
        raise TheoryError(f"{path}: {error}") from error


def is_text_theory_file(path: Path) -> bool:
    """Return whether a text file starts like a theory. A pipe is not read, since that would consume it."""
    from psyke_ext.formats.text.parser import has_rule_text_prefix

    if not path.is_file():
        return False
    with path.open("rb") as file:
        return has_rule_text_prefix(file.read(_SNIFF_BYTES))


def _read_limited_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_THEORY_BYTES + 1)  # a pipe has no size to check in advance
    if len(content) > MAX_THEORY_BYTES:
        raise TheoryError(f"the size of a theory file must be {MAX_THEORY_BYTES // 10**6} MB at most")
    return content
