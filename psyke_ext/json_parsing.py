"""Parse JSON from a file or a literal, with a limit on its nesting depth.

The standard parser recurses in C. In a process that also runs a Java virtual machine, deeply nested text can end in a
segmentation fault instead of a RecursionError, so the depth is checked before parsing.
"""

import json
import re
from typing import Any

import numpy as np

MAX_JSON_DEPTH = 200

# The closing quote is optional, which keeps the scan linear on an unterminated string.
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NON_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def check_json_depth(text: str | bytes) -> None:
    """Raise ValueError if the arrays and objects in `text` are nested deeper than `MAX_JSON_DEPTH`.

    `text` need not be valid JSON. Bytes are decoded as `json.loads` decodes them.
    """
    if isinstance(text, bytes):
        text = text.decode(json.detect_encoding(text), "replace")
    brackets = _STRING.sub(b"", text.encode(errors="replace")).translate(None, _NON_BRACKETS)
    codes = np.frombuffer(brackets, dtype=np.uint8)
    steps = np.where((codes == ord("[")) | (codes == ord("{")), np.int8(1), np.int8(-1))
    depth = int(steps.cumsum(dtype=np.int32).max(initial=0))
    if depth > MAX_JSON_DEPTH:
        raise ValueError(f"the JSON nesting depth must be at most {MAX_JSON_DEPTH}; got {depth:,}")


def parse_json(text: str | bytes, **options: Any) -> Any:
    """Return `json.loads(text, **options)`. Raise ValueError if `text` is malformed or nested too deeply."""
    check_json_depth(text)
    return json.loads(text, **options)
