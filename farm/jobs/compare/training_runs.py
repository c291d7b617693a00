"""Which policies are separate training runs, and of which method."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from farm.jobs.episodes.checkpoints import checkpoint_series
from farm.jobs.episodes.result import PolicyResult

Runs = dict[str, dict[str, list[PolicyResult]]]
"""For each method and environment, one model of each training run."""

_RUN_NUMBER = re.compile(r"(?:^|[-_. ,])(?:seed|run|s)[-_= ]?\d+(?=$|[-_. ,])", re.IGNORECASE)
_SNAPSHOT = re.compile(r".*_\d+_steps|best_model")


def training_runs(by_environment: Mapping[str, Sequence[PolicyResult]]) -> Runs:
    runs: Runs = defaultdict(dict)
    for env, results in by_environment.items():
        for method, models in _by_method([r for r in results if r.spec.policy.source]).items():
            runs[method][env] = _one_of_each_run(models)
    return dict(sorted(runs.items()))


def largest_grid(runs: Runs) -> Runs:
    """The most runs that fill a table of two or more methods by environments. It may be empty."""
    shared = {frozenset(a.keys() & b.keys()) for a, b in itertools.combinations(runs.values(), 2)}
    grids = [
        {
            method: {env: cells[env] for env in envs}
            for method, cells in runs.items()
            if cells.keys() >= set(envs)
        }
        for envs in sorted(map(sorted, filter(None, shared)))
    ]
    # One run of each method on one environment is only a comparison of policies.
    return max((grid for grid in grids if _size(grid) > len(grid)), key=_size, default={})


def _size(runs: Runs) -> int:
    return sum(len(models) for cells in runs.values() for models in cells.values())


def _path(result: PolicyResult) -> Path:
    source = result.spec.policy.source
    assert source
    return Path(source.path)


def _by_method(results: Sequence[PolicyResult]) -> dict[str, list[PolicyResult]]:
    """A method is named by the first part of the path that differs, less any seed and the environment."""
    paths = [
        [name for part in _path(r).parts if (name := _without_run(part, r.spec.env.id))] for r in results
    ]
    depth = len(os.path.commonprefix(paths))  # noqa: RUF071 (of lists of parts, not of characters)
    methods = defaultdict(list)
    for result, parts in zip(results, paths, strict=True):
        methods[parts[min(depth, len(parts) - 1)]].append(result)
    return methods


def _without_run(part: str, env_id: str) -> str:
    """The Zoo numbers its runs as in `CartPole-v1_2`."""
    part = re.sub(rf"{re.escape(env_id)}(_\d+(_[-\da-f]{{36}})?$)?", "", part.removesuffix(".zip"))
    return _RUN_NUMBER.sub("", part).strip("-_. ,")


def _one_of_each_run(models: Sequence[PolicyResult]) -> list[PolicyResult]:
    """The last model of each, since the best of them was picked for its score."""
    series = {id(r): index for index, each in enumerate(checkpoint_series(models)) for r in each.results}
    kept: list[PolicyResult] = []
    for model in sorted(models, key=_lateness, reverse=True):
        own = series.get(id(model), -1)
        if not any(_same_run(model, other, own == series.get(id(other))) for other in kept):
            kept.append(model)
    return sorted(kept, key=lambda model: model.policy)


def _lateness(model: PolicyResult) -> tuple[bool, int, str]:
    return (
        _path(model).stem != "best_model",
        model.spec.policy.training_steps or 0,
        str(_path(model)),
    )


def _same_run(a: PolicyResult, b: PolicyResult, in_series: bool) -> bool:
    first, second = a.spec.policy, b.spec.policy
    if first.source and second.source and first.source.sha256 == second.source.sha256:
        return True
    if first.training_seed is not None and second.training_seed is not None:
        return first.training_seed == second.training_seed
    one, other = _path(a), _path(b)
    together = one.parent.is_relative_to(other.parent) or other.parent.is_relative_to(one.parent)
    return in_series or (together and any(_SNAPSHOT.fullmatch(path.stem) for path in (one, other)))
