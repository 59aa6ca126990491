"""Run Pellet through owlready2 in a child process, since owlready2 has no timeout and keeps global state."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypedDict

from psyke_ext.errors import EngineError, EngineTimeout
from psyke_ext.rdf.serialization import serialize_flat
from psyke_ext.rdf.terms import Triple
from psyke_ext.timeouts import build_script_command, start_process

_CHILD_SCRIPT = Path(__file__).with_name("pellet_child.py")
_MAX_MESSAGE_LENGTH = 500  # characters, from the end of a stack trace, where the cause is


class InferredFacts(TypedDict):
    """The facts that an engine has inferred about one individual."""

    classes: list[str]  # IRIs
    values: list[Any]  # of the property that holds the prediction in regression


def infer_predictions(triples: Sequence[Triple], property_iris: list[str], timeout: float) -> dict[str, InferredFacts]:
    """Return each individual's classes and its values of the properties `property_iris`, by its IRI."""
    return json.loads(_run_job("predictions", triples, property_iris, timeout))


def infer_entailments(triples: Sequence[Triple], timeout: float) -> bytes:
    """Return each individual's named classes and entailed property values, as N-Triples."""
    return _run_job("entailments", triples, [], timeout)


def _run_job(job: str, triples: Sequence[Triple], arguments: list[str], timeout: float) -> bytes:
    with TemporaryDirectory() as directory:
        input_path = Path(directory, "input.nt")
        output_path = Path(directory, "result")
        input_path.write_bytes(serialize_flat(triples, "nt").encode())
        _run_child([job, str(input_path), str(output_path), *arguments], directory, timeout)
        return output_path.read_bytes()


def _run_child(arguments: list[str], directory: str, timeout: float) -> None:
    log_path = Path(directory, "pellet.log")
    with (
        log_path.open("wb") as log_file,
        start_process(
            build_script_command(_CHILD_SCRIPT, *arguments),
            stdin=subprocess.PIPE,  # the child exits when this closes
            stdout=log_file,
            stderr=log_file,
            env=_build_environment(directory),
        ) as process,
    ):
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise EngineTimeout(f"Pellet exceeded the timeout of {timeout:g} s") from None
    if process.returncode:
        message = " ".join(log_path.read_text("utf-8", errors="replace").split())
        raise EngineError(f"Pellet: {message[-_MAX_MESSAGE_LENGTH:]}")


def _build_environment(directory: str) -> dict[str, str]:
    # Under an ASCII locale, Java would drop the results with non-ASCII characters.
    java_options = f"{os.environ.get('JAVA_TOOL_OPTIONS', '')} -Dstdout.encoding=UTF-8"
    return {**os.environ, "JAVA_TOOL_OPTIONS": java_options, "TMPDIR": directory, "PYTHONUTF8": "1"}
