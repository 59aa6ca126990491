"""Atomic file writes, and CSV formatting that prevents formula injection in spreadsheets."""

import csv
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

type FileContent = str | bytes | Iterable[str]

_DEFAULT_MODE = 0o666  # before the umask, as in `open`
_OWNER_ONLY_MODE = 0o600
_FORMULA_PATTERN = re.compile(r"\s*[=+\-@](?![\d.]*$)")  # a signed number, or a lone sign, is harmless
_NON_TEXT_DTYPE_KINDS = "biufM"


def write_atomically(path: Path, content: FileContent) -> None:
    """Write a temporary file and rename it, so that a failure leaves `path` unchanged. Text is encoded as UTF-8."""
    target = path.resolve()  # writes through a link instead of replacing it
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        if path.exists() and not path.is_file():  # a pipe or a device, such as /dev/null, must not be replaced
            with path.open("wb") as file:
                _write_content(file, content)
        else:
            _write_and_rename(target, temporary_path, content)
    except OSError as error:
        if error.filename not in (None, str(temporary_path)):  # a file that the content is read from
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


def _write_and_rename(target: Path, temporary_path: Path, content: FileContent) -> None:
    is_overwrite = target.exists()
    # Permissions are checked when a file is opened, so restricting them after its creation would be too late.
    opener = partial(os.open, mode=_OWNER_ONLY_MODE if is_overwrite else _DEFAULT_MODE)
    try:
        with open(temporary_path, "xb", opener=opener) as file:
            _write_content(file, content)
            os.fsync(file.fileno())
        if is_overwrite:
            _copy_permissions(target, temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Give `destination` the group, mode and ACL of `source`. If the group cannot be set, only the owner has access."""
    source_status = source.stat()
    if destination.stat().st_gid != source_status.st_gid:
        try:
            os.chown(destination, -1, source_status.st_gid)
        except OSError:
            destination.chmod(source_status.st_mode & stat.S_IRWXU)
            return
    shutil.copystat(source, destination)  # unlike `copymode`, it copies the extended attribute that holds the ACL
    os.utime(destination)


def _write_content(file: BinaryIO, content: FileContent) -> None:
    parts = [content] if isinstance(content, str | bytes) else content
    for part in parts:
        file.write(part.encode() if isinstance(part, str) else part)
    file.flush()


def format_csv(table: pd.DataFrame, header: bool = True) -> str:
    """Format `table` as CSV in which no text can run as a formula or split a row."""
    columns = [_escape_column(column) for _, column in table.items()]
    names = [_escape_formula(name) for name in table.columns]
    escaped = pd.concat(columns, axis=1).set_axis(names, axis=1)
    text = escaped.to_csv(index=False, header=header, lineterminator="\n")
    if "\r" in text:  # the csv module leaves it unquoted, since it is not this file's line end
        return escaped.to_csv(index=False, header=header, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    return text


def _escape_column(column: pd.Series) -> pd.Series:
    if column.dtype.kind in _NON_TEXT_DTYPE_KINDS:
        return column
    # `Series.map` would convert the integers in a column with missing values to floats.
    return pd.Series(map(_escape_formula, column), column.index, dtype=object)


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA_PATTERN.match(value) else value
