"""Write reference/api.md from the docstrings of the public names. `make docs` runs it."""

import inspect
import re
import textwrap
from pathlib import Path

import psyke_ext as px

PAGE = Path(__file__).parent / "reference/api.md"
INTRODUCTION = """# API reference

Every name in `psyke_ext`, with its public methods. `make docs` builds this page from the docstrings, which `help` shows
too. The examples run in the tests.
"""
LISTS = ("Parameters", "Attributes", "Returns", "Raises", "Warns")


def build_reference():
    items = {name: getattr(px, name) for name in sorted(px.__all__, key=str.lower)}
    index = ", ".join(f"[{name}](#{name.lower()})" for name in items)
    parts = [INTRODUCTION, textwrap.fill(index, 120, break_long_words=False) + "\n"]
    for name, item in items.items():
        parts.append(format_entry("##", name, item))
        parts += [format_entry("###", f"{name}.{method_name}", method) for method_name, method in list_methods(item)]
    return "\n".join(parts)


def list_methods(item):
    """Return the methods that have an example, except those that a public base class already shows."""
    if not inspect.isclass(item):
        return []
    shown = [base for base in item.__mro__[1:] if base.__name__ in px.__all__]
    return [
        (name, method)
        for name, method in inspect.getmembers(item, inspect.isroutine)
        if not name.startswith("_")
        and ">>>" in (method.__doc__ or "")
        and method.__module__.startswith("psyke_ext")
        and not any(hasattr(base, name) for base in shown)
    ]


def format_entry(level, name, item):
    summary, *sections = re.split(r"\n\n(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(item.__doc__))
    parts = [f"{level} {name}", *format_signature(name, item), summary]
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```python\n{text}\n```")
        else:
            parts += [f"**{title}**", format_bullets(text) if title in LISTS else text]
    return "\n\n".join(parts) + "\n"


def format_signature(name, item):
    """Return the signature as a code block, without annotations and without `self`."""
    if inspect.isclass(item) and issubclass(item, Exception):
        return []
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(item).parameters.values()
        if "." not in name or parameter.name != "self"
    ]
    call = textwrap.fill(f"{name}{inspect.Signature(parameters)}", 110, subsequent_indent="    ")
    return [f"```python\n{call}\n```"]


def format_bullets(text):
    """Convert numpydoc entries, each a line with indented lines under it, to bullets."""
    bullets = []
    for heading, description in re.findall(r"^(\S.*)((?:\n+ +.*)*)", text, re.MULTILINE):
        name, _, kind = heading.partition(" : ")
        bullet = f"- `{name}` ({kind})" if kind else f"- `{name}`"
        bullets.append(f"{bullet}: {' '.join(description.split())}" if description else bullet)
    return "\n".join(bullets)


if __name__ == "__main__":
    PAGE.write_text(build_reference(), "utf-8")
