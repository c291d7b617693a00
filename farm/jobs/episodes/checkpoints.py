"""Which of a run's policies are checkpoints of one training run, and what to call each."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from farm.inputs.experiments import Model, Origin, grouped, origins
from farm.inputs.labels import Labels, labels_of, require_used
from farm.jobs.episodes.plan import describe_env, places_by_environment
from farm.policies.names import Label, distinct_names
from farm.rollout.spec import RolloutSpec
from farm.stats.learning_curves import LEAST_POINTS
from farm.work import FileRef

if TYPE_CHECKING:
    from farm.jobs.episodes.result import PolicyResult


def labelled(
    specs: Sequence[RolloutSpec], labels: Labels, runs: Sequence[Path] = ()
) -> tuple[list[RolloutSpec], dict[str, str]]:
    """The specs under their new names, and the label of each name. The first specs come from these `runs`.

    A label of one policy is its name. A label of several is their method, and begins their names.
    """
    if not labels:
        return list(specs), {}
    paths = [spec.policy.source.path if spec.policy.source else spec.name for spec in specs]
    names = [spec.name for spec in specs]
    require_used([each for each in labels if each[1] not in names], [*paths, *runs], "policy of this run")
    by_name = {path: label for label, path in labels}
    given = [label or by_name.get(name) for label, name in zip(labels_of(paths, labels), names, strict=True)]
    for place, label in enumerate(labels_of(runs, labels)):
        given[place] = label or given[place]
    for label, places in grouped(range(len(specs)), given.__getitem__).items():
        if label is None:
            continue
        parts = [Path(paths[place]).with_suffix("").parts for place in places]
        depth = len(os.path.commonprefix(parts))  # noqa: RUF071 (of parts)
        for place, own in zip(places, parts, strict=True):
            names[place] = "/".join([label, *own[depth:]])
    names = distinct_names([Label((name,), 1) for name in names])
    renamed = [spec.renamed(name) for spec, name in zip(specs, names, strict=True)]
    return renamed, {name: label for name, label in zip(names, given, strict=True) if label}


def origins_of(
    specs: Sequence[RolloutSpec], labels: Mapping[str, str], kept: Sequence[FileRef]
) -> list[Origin | None]:
    """None for a policy that is no saved file. `kept` holds the copies of live models."""
    live = {file.sha256 for file in kept}
    found: list[Origin | None] = [None] * len(specs)
    for places in places_by_environment(specs).values():
        models = {place: model for place in places if (model := _model(specs[place], labels, live))}
        placed = origins(list(models.values()), specs[places[0]].env.id)
        names = _shown_names([specs[place].name for place in models], list(models.values()), placed)
        for place, origin, name in zip(models, placed, names, strict=True):
            found[place] = replace(origin, name=name)
    return found


def _model(spec: RolloutSpec, labels: Mapping[str, str], live: set[str]) -> Model | None:
    policy = spec.policy
    if not policy.source:
        return None
    return Model(
        # A copy is named for its digest, which says nothing.
        Path(spec.name if policy.source.sha256 in live else policy.source.path),
        policy.source.sha256,
        policy.algorithm,
        policy.training_seed,
        policy.training_steps,
        labels.get(spec.name),
    )


def _shown_names(names: Sequence[str], models: Sequence[Model], found: Sequence[Origin]) -> Sequence[str]:
    """A policy's own name is only as long as it must be. Among several training runs, each shows its run."""
    runs = grouped(found, lambda origin: origin.run)
    repeated = len(runs) > len({origin.method for origin in found}) or len(found) > len(runs) > 1
    telling = all(origin.method in name for name, origin in zip(names, found, strict=True))
    if not repeated or (telling and not any(model.label for model in models)):
        return names
    shown = [
        f"{origin.run}/{model.path.stem}" if len(runs[origin.run]) > 1 else origin.run
        for model, origin in zip(models, found, strict=True)
    ]
    return shown if len(set(shown)) == len(shown) else names


@dataclass(frozen=True, eq=False)
class Checkpoints:
    origin: Origin
    results: list["PolicyResult"]
    """In order of training steps."""

    @property
    def steps(self) -> np.ndarray:
        return np.array([result.training_steps for result in self.results], float)

    @property
    def means(self) -> np.ndarray:
        return np.array([result.mean for result in self.results])


def checkpoint_series(results: Sequence["PolicyResult"], least: int = LEAST_POINTS) -> list[Checkpoints]:
    """The curve of each training run that has so many points.

    best_model.zip is left out. It was picked for its score, so it would flatter the curve.
    """
    known = [r for r in results if r.origin and not r.origin.chosen and r.training_steps is not None]
    series = []
    for run in grouped(known, lambda r: (r.origin and r.origin.run, describe_env(r.spec))).values():
        # A final model often repeats the last checkpoint.
        points = [alike[0] for alike in grouped(run, lambda r: r.training_steps).values()]
        if len(points) >= least and points[0].origin:
            series.append(Checkpoints(points[0].origin, sorted(points, key=lambda r: r.training_steps or 0)))
    return series


def was_chosen_here(result: "PolicyResult") -> bool | None:
    """Whether these episodes chose a best_model.zip, by the evaluations.npz near it. None if unknown."""
    if not (result.origin and result.origin.chosen):
        return False
    folder = result.origin.folder
    for path in (*folder.glob("evaluations.npz"), *folder.glob("*/evaluations.npz")):
        try:
            with np.load(path, allow_pickle=False) as log:
                (logged,) = log["results"][log["timesteps"] == result.training_steps]
        except Exception:  # A log that cannot be read says nothing.
            continue
        shared = min(len(logged), len(result.returns))
        if not shared or not np.allclose(logged[:shared], result.returns[:shared]):
            return False
        # Equal returns would match on any seeds.
        return True if np.ptp(logged[:shared]) else None
    return None
