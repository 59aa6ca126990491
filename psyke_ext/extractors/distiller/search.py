"""Large-neighborhood search: remove some rules, grow new ones from rows of high loss, and accept improvements.

A new rule grows from a *seed* row. A *chain* is one such search. A few chains run in parallel in each *round*, and the
best results of one round start the next.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from psyke_ext.extractors.distiller.rule_list import RuleList
from psyke_ext.kernels.box_search import FREE_SLOT
from psyke_ext.kernels.rule_lists import subsample_gains

_N_PROPOSALS = 3
_PROPOSAL_SUBSAMPLE_SIZE = 500  # the next sweep corrects a proposal on all rows

# Proposals start in different ways, so that they end in different local optima.
_ADJACENT_PROBABILITY = 0.5  # to be inserted just before the seed's rule, and not at a random earlier index
_INHERIT_PROBABILITY = 0.25  # to start from that rule's box, and not from the whole space
_RANDOM_TEST_PROBABILITY = 0.5

# The chains and their steps in each round. The plan is fixed, so the number of threads cannot change the result.
ROUNDS = ((4, 3), (2, 7), (2, 7))
_EXPECTED_LOSS_REDUCTION = 3  # before any rule is found, the loss is assumed to decrease by this factor
_MOVE_PROBABILITY = 0.25
_MAX_NEW_RULES = 3  # in one step
_SECOND_SWEEP_COST_RATIO = 1.01  # a trial this close to the best gets a second sweep
_MAX_SWEEPS = 10
_MIN_IMPROVEMENT_FRACTION = 0.1  # of a condition's penalty; a sweep that saves less is the last


def add_best_rule(rules: RuleList, penalty: float, rng: np.random.Generator) -> RuleList:
    """Return a copy with the best of a few proposed rules, or `rules` itself if none gains more than `penalty`."""
    running_losses = rules.compute_cumulative_losses()
    loss = running_losses[-1]
    if loss <= penalty or not len(rules.problem.columns):
        return rules
    seeds = np.searchsorted(running_losses, loss * rng.random(_N_PROPOSALS), "right")  # in proportion to their loss
    best = rules
    best_score = penalty
    for seed in seeds.tolist():
        trial = rules.copy()
        index = _insert_initial_rule(trial, seed, rng)
        score = _grow_rule(trial, index, penalty, rng)
        if score > best_score:
            widened_score = trial.widen_to_min_support(index, penalty)
            score = score if widened_score is None else widened_score
        if score > best_score and trial.has_min_support():
            best = trial
            best_score = score
    return best


def _insert_initial_rule(rules: RuleList, seed: int, rng: np.random.Generator) -> int:
    """Insert an unoptimized rule with a better output for `seed`, and return its index."""
    fired_rule = rules.get_fired_rule(seed)
    index = fired_rule if rng.random() < _ADJACENT_PROBABILITY else int(rng.integers(fired_rule + 1))
    output = rules.problem.propose_output(seed, rules.outputs[fired_rule], rng)
    features = rules.features[fired_rule] if rng.random() < _INHERIT_PROBABILITY else FREE_SLOT
    rules.insert_rule(index, features, rules.allowed[fired_rule], output)
    if rng.random() < _RANDOM_TEST_PROBABILITY:
        _add_random_test(rules, index, seed, rng)
    return index


def _add_random_test(rules: RuleList, rule: int, seed: int, rng: np.random.Generator) -> None:
    """Add a condition that `seed` passes, on a random feature, with a random row's value as its threshold."""
    problem = rules.problem
    feature = int(rng.integers(len(problem.columns)))
    if feature in rules.features[rule]:
        return
    bins = np.arange(problem.bins.width)
    seed_bin = problem.codes[seed, feature]
    split_bin = rng.choice(problem.columns[feature])
    if not problem.bins.is_number[feature] or seed_bin == 0:  # a category, or a missing value
        allowed = bins == seed_bin
    elif seed_bin <= split_bin:
        allowed = (bins > 0) & (bins <= split_bin)
    else:
        allowed = (bins > split_bin) & (bins < problem.bins.sizes[feature])
    slot = rules.features[rule].argmin()  # a free one if there is any, since FREE_SLOT is negative
    rules.features[rule, slot] = feature
    rules.allowed[rule, slot] = allowed
    if problem.has_equations:
        rules.update_coverage(rule)
        rules.refit_outputs(rule)


def _grow_rule(rules: RuleList, rule: int, penalty: float, rng: np.random.Generator) -> float:
    """Optimize a new rule on a subsample of the rows, and return its net gain."""
    rows, gains = _subsample_gains(rules, rule, rng)
    rules.optimize_box(rule, rows, _boost_positive_gains(gains, rng), penalty, max_steps=rules.problem.n_slots)
    score = rules.optimize_box(rule, rows, gains, penalty)
    rules.update_coverage(rule)
    for _ in range(rules.problem.n_refits):
        rules.refit_outputs(rule)
        rows, gains = _subsample_gains(rules, rule, rng)
        score = rules.optimize_box(rule, rows, gains, penalty)
        rules.update_coverage(rule)
    return score


def _subsample_gains(rules: RuleList, rule: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    rows, gains = rules.compute_gains(rule)
    return subsample_gains(rows, gains, _PROPOSAL_SUBSAMPLE_SIZE, rng.random())


def _boost_positive_gains(gains: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scale up the positive gains, at most until they balance the negative ones.

    A small region of errors is outweighed on every single feature, so unweighted hill climbing would never reach it.
    """
    positive = np.maximum(gains, 0)
    negative = np.minimum(gains, 0)
    imbalance = -float(negative.sum()) / max(float(positive.sum()), 1e-9)
    boost = max(imbalance, 1) ** rng.uniform(0.3, 1)
    return positive * np.float32(boost) + negative


def search_rule_list(
    start: RuleList,
    max_rules: int,
    rng: np.random.Generator,
    n_threads: int,
    rounds: Sequence[tuple[int, int]] = ROUNDS,
) -> RuleList:
    """Return the lowest-cost list found with at most `max_rules` rules."""
    problem = start.problem
    ranked = [start]
    with ThreadPoolExecutor(n_threads) as pool:
        for n_chains, n_steps in rounds:
            loss = ranked[0].compute_loss()
            penalty = problem.compute_penalty(loss / _EXPECTED_LOSS_REDUCTION if len(ranked[0]) == 1 else loss)
            chains = [
                pool.submit(
                    _run_chain,
                    ranked[number % len(ranked)],
                    max_rules,
                    penalty,
                    problem.step_multiplier * n_steps,
                    chain_rng,
                )
                for number, chain_rng in enumerate(rng.spawn(n_chains))
            ]
            ranked = sorted((chain.result() for chain in chains), key=lambda rules: rules.compute_cost(penalty))
    return ranked[0]


def refine_rule_list(rules: RuleList, rng: np.random.Generator) -> RuleList:
    """Sweep `rules` in place until its cost converges, and return it."""
    penalty = rules.problem.compute_penalty(rules.compute_loss())
    cost = rules.compute_cost(penalty)
    for _ in range(_MAX_SWEEPS):
        rules.sweep_rules(penalty, rng)
        new_cost = rules.compute_cost(penalty)
        if cost - new_cost < _MIN_IMPROVEMENT_FRACTION * penalty:
            break
        cost = new_cost
    return rules


def _run_chain(start: RuleList, max_rules: int, penalty: float, n_steps: int, rng: np.random.Generator) -> RuleList:
    best = _add_rules_greedily(start, max_rules, penalty, rng)
    best_cost = best.compute_cost(penalty)
    for _ in range(n_steps):
        trial = _perturb_rule_list(best, penalty, rng)
        for _ in range(min(max_rules - len(trial), _MAX_NEW_RULES)):
            trial = add_best_rule(trial, penalty, rng)
        trial.sweep_rules(penalty, rng)
        if trial.compute_cost(penalty) >= _SECOND_SWEEP_COST_RATIO * best_cost:
            continue
        trial.sweep_rules(penalty, rng)
        cost = trial.compute_cost(penalty)
        if cost < best_cost:
            best = trial
            best_cost = cost
    return best


def _add_rules_greedily(rules: RuleList, max_rules: int, penalty: float, rng: np.random.Generator) -> RuleList:
    """Add rules greedily, until there are `max_rules` or none gains more than `penalty`."""
    for _ in range(max_rules - len(rules)):
        grown = add_best_rule(rules, penalty, rng)
        if grown is rules:
            break
        rules = grown
        rules.sweep_rules(penalty, rng)
    return rules


def _perturb_rule_list(rules: RuleList, penalty: float, rng: np.random.Generator) -> RuleList:
    """Return a copy of `rules` with one rule moved to another index, or with one or two rules removed."""
    trial = rules.copy()
    if len(trial) > 2 and rng.random() < _MOVE_PROBABILITY:
        source, target = rng.choice(len(trial) - 1, 2, replace=False).tolist()
        trial.remove_rule(source)
        trial.insert_rule(target, rules.features[source], rules.allowed[source], rules.outputs[source])
        trial.update_coverage(target)
        trial.sweep_rules(penalty, rng)
    else:
        n_removed = min(int(rng.integers(1, 3)), len(trial) - 1)
        for _ in range(n_removed):
            trial.remove_rule(int(rng.integers(len(trial))))
        trial.refit_outputs()
    return trial
