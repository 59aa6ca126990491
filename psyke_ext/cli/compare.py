"""psyke-ext compare: score several extraction methods at one rule budget."""

import inspect
from argparse import Namespace
from functools import partial
from typing import Any

from psyke_ext.cli.extractor_parameters import MethodOptions, build_equation_parameters, can_fit_equations
from psyke_ext.cli.flags import EQUATION_FLAGS, list_specified_flags, reject_flags
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import write_plot, write_table
from psyke_ext.cli.parallel import configure_workers
from psyke_ext.cli.training_data import TrainingInputs, read_training_inputs
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.extractors.registry import METHODS, get_extractor_class
from psyke_ext.model_selection.comparisons import compare, get_default_factories

_FIGURE_SIZE = (7, 4)


def run(args: Namespace) -> int:
    inputs = read_training_inputs(args.data, InputOptions.from_namespace(args), is_stratified=True)
    with configure_workers(args.jobs, args.scheduler):
        result = compare(
            inputs.oracle,
            inputs.X,
            inputs.y,
            max_rules=args.max_rules or DEFAULT_MAX_RULES,
            min_support=args.min_support,
            methods=_build_methods(inputs, args),
            max_seconds=args.max_seconds,
            holdout=args.holdout,
            sample_weight=inputs.weights,
            schema=inputs.schema,
            random_state=args.seed,  # the same seed holds out the rows that `read_training_inputs` did
        )
    print(result)
    if args.output:
        write_table(args.output, result.table.reset_index())
    if args.plot:
        write_plot(args.plot, _FIGURE_SIZE, result.plot)
    return 0 if result.theories else 1


def _build_methods(inputs: TrainingInputs, args: Namespace) -> Any:
    """Return the --methods with the class imbalance flags applied; by default, all methods that accept those."""
    parameters = {}
    if args.class_weight is not None:
        parameters["class_weight"] = args.class_weight
    if args.default_class is not None:
        parameters["default_class"] = inputs.resolve_class(args.default_class)
    if list_specified_flags(args, EQUATION_FLAGS):
        reject_flags(args, parameters, "to equations")
        return _build_equation_methods(inputs, args)
    if not parameters:
        return args.methods
    if inputs.oracle.declared_task() == "regression":
        reject_flags(args, parameters, "to numbers")
    selected = {method.__name__: method for method in map(get_extractor_class, args.methods or ())}
    methods = {}
    for title, factory in (selected or get_default_factories("classification")).items():
        unsupported = [name for name in parameters if name not in inspect.signature(factory).parameters]
        if selected:
            reject_flags(args, unsupported, f"to {title}")
        if not unsupported:
            methods[title] = partial(factory, **parameters)
    return methods


def _build_equation_methods(inputs: TrainingInputs, args: Namespace) -> dict[str, Any]:
    """Return the --methods with the equation flags applied; by default, all methods that fit equations."""
    if inputs.oracle.declared_task() == "classification":
        reject_flags(args, EQUATION_FLAGS, "to classes")
    extractor_classes = [get_extractor_class(name) for name in args.methods or METHODS]
    if not args.methods:
        extractor_classes = [method for method in extractor_classes if can_fit_equations(method)]
    options = MethodOptions.from_namespace(args)
    return {
        method.__name__: partial(method, **build_equation_parameters(method, options)) for method in extractor_classes
    }
