"""psyke-ext stability: measure how well extraction from resampled rows recovers each rule of a saved theory."""

from argparse import Namespace

from psyke_ext.cli.extractor_parameters import MethodOptions, build_extractor_parameters
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import write_table
from psyke_ext.cli.theory_inputs import read_theory_inputs
from psyke_ext.data.dataset import Dataset
from psyke_ext.errors import ParameterError
from psyke_ext.evaluation.stability import infer_extractor
from psyke_ext.rules.theory import Theory


def run(args: Namespace) -> None:
    if not args.model:
        raise ParameterError("stability extracts rules again, so it needs the --model")
    theory = Theory.load(args.theory)
    if theory.defers and not args.method:
        raise ParameterError("no method gives rules that defer, as these do; name the --method to compare them with")
    X, weights, oracle = read_theory_inputs(args.data, theory, InputOptions.from_namespace(args))
    assert oracle is not None
    extractor = infer_extractor(theory, oracle, Dataset.from_table(X, weights=weights), args.method)
    extractor.set_params(**build_extractor_parameters(type(extractor), MethodOptions.from_namespace(args)))
    if args.max_rules:
        extractor.set_params(max_rules=args.max_rules)
    result = theory.stability(
        X,
        extractor=extractor,
        n_resamples=args.resamples,
        tolerance=args.tolerance,
        sample_weight=weights,
        random_state=args.seed,
    )
    if args.output:
        write_table(args.output, result.to_frame().reset_index())
    print(result)
