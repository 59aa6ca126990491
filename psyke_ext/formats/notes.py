"""Comments that exports carry for their human readers."""

from psyke_ext.rules.rendering import describe_target
from psyke_ext.rules.theory import Theory

DEFERRED_NOTE = "The rules give these rows no answer, on purpose: put them to the model."


def build_theory_notes(theory: Theory) -> list[str]:
    """Return notes on the theory's response and its certificate, if it has them."""
    notes = []
    if theory.schema.response:
        notes.append(f"These rules explain {describe_target(theory.schema)}.")
    if theory.certificate:
        notes.append(str(theory.certificate))
    return notes
