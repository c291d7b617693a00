"""Checks, before any work, that a problem gives the scores that the objectives name."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from farm.envs.outcomes import SUMMED
from farm.errors import BadInput, describe_failure
from farm.helper import Helper
from farm.inputs.references import resolve_reference
from farm.inputs.user_code import import_own_code
from farm.jobs.evolve.runner import FunctionPlayer, PolicyPlayer, as_score
from farm.jobs.evolve.search import (
    BUILT_IN_SCORES,
    PolicyProblem,
    VectorProblem,
    names_a_function,
    unknown_score,
)
from farm.seeds import seed_global_generators
from farm.work import FileRef, unwatched_heartbeat

PROBED_MEMBERS = 10
_EPISODE_SECONDS = 30.0
_SEED = 1_000_003


@dataclass(frozen=True)
class Probed:
    numbers: list[str] = field(default_factory=list)
    """The keys that hold one number."""
    others: list[str] = field(default_factory=list)
    failure: str = ""
    noisy: bool = False
    repeats: bool = True


def load_functions(helper: Helper, references: Sequence[str], imports: Sequence[str]) -> dict[str, FileRef]:
    return helper.call(f"{__name__}:import_functions", references, imports) if references else {}


def check_function(
    helper: Helper, problem: VectorProblem, names: Sequence[str], genomes: np.ndarray
) -> Probed:
    """It may fail at some points, but not at all of them."""
    tried = []
    function = problem.function
    timeout = problem.timeout and _EPISODE_SECONDS + 3 * problem.timeout
    for genome in genomes:
        tried.append(probed := _probe(helper, "probe_function", problem, names, genome, timeout=timeout))
        if set(names) <= set(probed.numbers):
            return probed
    probed = max(tried, key=lambda each: len(each.numbers) + len(each.others) + (not each.failure))
    if probed.failure:
        raise BadInput(
            f"{function} failed at all {len(tried)} points that were tried. Check it and the bounds. "
            f"The first:\n{probed.failure}"
        )
    raise _unusable(next(name for name in names if name not in probed.numbers), function, probed)


def with_scores(
    helper: Helper,
    problem: PolicyProblem,
    names: Sequence[str],
    files: Mapping[str, Path],
    genomes: np.ndarray,
) -> PolicyProblem:
    """The problem, recording the info keys that the scores need. A function of the row gets all of them."""
    functions = [name for name in names if names_a_function(name)]
    keys = [name for name in names if name not in (*BUILT_IN_SCORES, *functions)]
    info = Probed()
    if (keys or functions) and problem.spec.backend.runs_env_code:
        info = _probe(helper, "probe_info", problem, files, genomes[0], timeout=_EPISODE_SECONDS)
    seen_keys = problem.spec.info.info_keys
    for name in keys:
        # The check's many random episodes also show keys that come now and then.
        key = name.removeprefix(SUMMED)
        unjudged = info.failure and (not problem.spec.info.checked or key.partition(".")[0] in seen_keys)
        if key in info.others or not (key in info.numbers or key in seen_keys or unjudged):
            known = Probed([*BUILT_IN_SCORES, *info.numbers], info.others)
            raise _unusable(key, problem.spec.env.id, known)
    metrics = [*keys, *info.numbers] if functions else keys
    problem = replace(problem, spec=replace(problem.spec, metrics=list(dict.fromkeys(metrics))))
    if functions:
        _check_row_functions(helper, problem, functions, files, genomes)
    return problem


def _check_row_functions(
    helper: Helper,
    problem: PolicyProblem,
    functions: list[str],
    files: Mapping[str, Path],
    genomes: np.ndarray,
) -> None:
    for genome in genomes:
        try:
            arguments = (problem, functions, files, genome)
            probed = helper.call(f"{__name__}:probe_scores", *arguments, timeout=_EPISODE_SECONDS)
        except BadInput:
            # The environment crashed or is slow, which says nothing about the functions.
            return
        if not probed.failure:
            return
    keys = ", ".join(["seed", "status", *BUILT_IN_SCORES, *problem.spec.metrics])
    raise BadInput(
        f"{' or '.join(functions)} failed on all {len(genomes)} episodes that were tried. It gets a "
        f"dict with the keys {keys}, and must return a number. The last:\n{probed.failure}"
    )


def _probe(helper: Helper, name: str, *arguments: Any, timeout: float | None = None) -> Probed:
    try:
        return helper.call(f"{__name__}:{name}", *arguments, timeout=timeout)
    except BadInput:
        return Probed(failure="It ended its process, or hung.")


def _unusable(name: str, owner: str, probed: Probed) -> BadInput:
    if name in probed.others:
        return BadInput(f"{owner} gives {name!r}, but not as one number. Name another score.")
    return unknown_score(name, owner, probed.numbers)


# The rest runs in the helper process, where it tries the user's code on a member.


def import_functions(references: Sequence[str], imports: Sequence[str]) -> dict[str, FileRef]:
    """Gives the user's code that they need."""
    code = import_own_code([*imports, *(reference.partition(":")[0] for reference in references)])
    for reference in references:
        if not callable(resolve_reference(reference)):
            raise BadInput(f"{reference} is not a function. Name one as module:name.")
    return code


def probe_function(problem: VectorProblem, names: Sequence[str], genome: np.ndarray) -> Probed:
    player = FunctionPlayer(problem, names)
    try:
        numbers, others = _sort_keys(first := player.call(genome, _SEED))
    except Exception as error:
        return Probed(failure=describe_failure(error))
    if not set(names) <= set(numbers):
        return Probed(numbers, others)

    def gives_the_same(seed: int) -> bool:
        again = player.play(genome[None], np.array([seed]), unwatched_heartbeat(), 0).scores[0, 0]
        return np.array_equal(scores, again, equal_nan=True)

    scores = [as_score(first[name], name) for name in names]
    after_first = _next_draws()
    differs = not gives_the_same(_SEED + 1)
    after_second = _next_draws()
    seed_global_generators(_SEED)
    # Wins and losses often agree by luck, so drawing counts too, unless the function set a seed of its own.
    noisy = differs or bool(((after_first != _next_draws()) & (after_first != after_second)).any())
    return Probed(numbers, others, noisy=noisy, repeats=not noisy or gives_the_same(_SEED))


def probe_info(problem: PolicyProblem, files: Mapping[str, Path], genome: np.ndarray) -> Probed:
    """The keys of one episode's final info."""
    # Only the last of the back ends is sure to give all of info.
    plain = replace(problem, spec=replace(problem.spec, backends=problem.spec.backends[-1:]))
    player = PolicyPlayer(plain, ["return"], files)
    if failures := player.play(genome[None], np.array([_SEED]), unwatched_heartbeat(), 0).failures:
        return Probed(failure=failures[0])
    return Probed(*_sort_keys(_unnested(player.slots().infos(np.array([0]))[0])))


def probe_scores(
    problem: PolicyProblem, names: Sequence[str], files: Mapping[str, Path], genome: np.ndarray
) -> Probed:
    """Has a failure only if an episode ran and a function of its row then raised."""
    played = PolicyPlayer(problem, names, files).play(
        genome[None], np.array([_SEED]), unwatched_heartbeat(), 0
    )
    return Probed(failure=played.failures.get(0, "") if played.steps[0] else "")


def _next_draws() -> np.ndarray:
    return np.array([random.random(), np.random.random()])


def _sort_keys(values: Mapping[Any, Any]) -> tuple[list[str], list[str]]:
    numbers, others = [], []
    for key, value in values.items():
        try:
            as_score(value, key)
            numbers.append(str(key))
        except (TypeError, ValueError):
            others.append(str(key))
    return numbers, others


def _unnested(info: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in info.items():
        name = f"{prefix}{key}"
        flat |= _unnested(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat
