"""Load pickles that name a class by the module that held it in an earlier release.

`pickle` imports that module and reads the class from it. Each such module that no longer exists is registered in
`sys.modules` as a placeholder, which imports the class from its current module on first use.

Some former modules still exist. `rules.outputs` (`Linear`, `Term`) and `rules.schema` (`Feature`, `Origin`) import the
classes that have left them. The packages of Distiller, REAL and TREPAN, which were modules, use `build_class_loader`.
Changed fields are migrated by each class's `__setstate__`.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType

# The former module, and its current one.
_MOVED_MODULES = {
    "generators.rows": "data.rows",
    "learners.covering": "extractors.white_boxes.covering",
    "learners.subgroups": "extractors.white_boxes.subgroups",
    "learners.trees": "extractors.white_boxes.trees",
    "rules.counting": "rules.m_of_n",
}


def build_class_loader(current_module: str) -> Callable[[str], type]:
    """Return a module-level `__getattr__` that imports classes from `psyke_ext.<current_module>`."""

    def load_class(name: str) -> type:
        if not name[0].isupper():  # tools that scan `sys.modules` must not trigger the import
            raise AttributeError(name)
        return getattr(import_module(f"psyke_ext.{current_module}"), name)

    return load_class


def register_moved_modules() -> None:
    for former_module, current_module in _MOVED_MODULES.items():
        placeholder = ModuleType(f"psyke_ext.{former_module}")
        vars(placeholder)["__getattr__"] = build_class_loader(current_module)
        sys.modules[placeholder.__name__] = placeholder
