"""Finished tournaments that new policies join. Their games are copied, and only the new pairs play."""

import dataclasses
import sys
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace

from farm.errors import BadInput
from farm.inputs.digests import require_unchanged
from farm.jobs.episodes.entrants import Source
from farm.jobs.episodes.job import task_name
from farm.jobs.job import load_job
from farm.jobs.tournament.seatings import Seating
from farm.policies.names import Label, distinct_names
from farm.rollout.settings import Settings
from farm.rollout.spec import RolloutSpec
from farm.store.folder import RunFolder
from farm.store.results import Activity
from farm.work import FileRef

if TYPE_CHECKING:
    from farm.jobs.tournament.job import Tournament


class League:
    """The policies of a tournament, each once, and the seatings that earlier ones have played."""

    def __init__(self) -> None:
        self.earlier: dict[Path, Tournament] = {}
        self.played: dict[Seating, Source] = {}
        self.kept: list[FileRef] = []
        self.shipped: dict[str, FileRef] = {}
        self._entrants: list[RolloutSpec] = []
        self._labels: list[Label] = []
        self._numbers: dict[Hashable, int] = {}

    def add_finished(self, path: Path) -> None:
        with RunFolder.open(path) as run:
            if run.manifest.kind != "tournament":
                raise BadInput(
                    f"{path} was made by `farm {run.manifest.kind}`. Give a tournament, or policies."
                )
            job = cast("Tournament", load_job(run))
            tasks = list(map(task_name, range(len(job.seatings))))
            if any(run.results.missing(task, 0, job.episodes) for task in tasks):
                raise BadInput(f"{path} is not finished. Finish it first with `farm resume`.")
            specs = [spec.located(run) for spec in job.specs]
            self.kept += map(run.locate, job.kept)
            cautions = [f"{path}: {text}" for text in Activity.load(run.results).cautions]
            created = run.manifest.created
        # Its policies will play the new ones, so they must be those that played its games.
        require_unchanged(file for spec in specs for file in (*spec.inputs(), *spec.code.values()))
        require_unchanged(job.shipped.values())
        sys.path += [str(root) for root in job.import_roots() if str(root) not in sys.path]
        self.earlier[path] = job
        self.shipped |= job.shipped
        numbers = self.add([spec.warning(*cautions) for spec in specs], path.resolve().parts)
        for seating, task in zip(job.seatings, tasks, strict=True):
            source = Source(str(path.absolute()), created, task, job.episodes)
            self.played.setdefault(tuple(numbers[policy] for policy in seating), source)

    def add(self, specs: Sequence[RolloutSpec], home: tuple[str, ...] = ()) -> list[int]:
        """Their numbers. A policy that an earlier call added is not added again."""
        known = dict(self._numbers)
        numbers = []
        for spec in specs:
            if self._entrants and (difference := _difference(self._entrants[0], spec)):
                raise BadInput(
                    f"{spec.name} and {self._entrants[0].name} cannot meet, since {difference}. Give one "
                    "game for all. Beside a finished tournament, leave out the flags that describe its game."
                )
            number = known.pop(_identity(spec), len(self._entrants))
            if number == len(self._entrants):
                self._numbers.setdefault(_identity(spec), number)
                self._entrants.append(spec)
                self._labels.append(Label((*home, spec.name), 1))
            numbers.append(number)
        return numbers

    def entrants(self) -> list[RolloutSpec]:
        names = distinct_names(self._labels)
        return [spec.renamed(name) for spec, name in zip(self._entrants, names, strict=True)]

    def settings(self, given: Settings, seed_is_given: bool) -> Settings:
        """What was not given is as in the finished tournaments."""
        if not self.earlier:
            return given
        path, job = next(iter(self.earlier.items()))
        seeds = {each.seed for each in self.earlier.values()} | {given.seed if seed_is_given else job.seed}
        for seed in seeds - {job.seed}:
            raise BadInput(f"{path} was played with --seed {job.seed}, not {seed}. All need one seed.")
        spec = self._entrants[0]
        inherited: dict[str, Any] = {
            "env_args": spec.env.arguments,
            "wrappers": spec.env.wrappers,
            "imports": spec.env.imports,
            "seed_globals": spec.env.seed_globals,
            "fresh_envs": spec.env.fresh,
            "max_steps": job.max_steps,
            "episode_timeout": spec.episode_timeout,
            "episodes": min(each.episodes for each in self.earlier.values()),
        }
        values = {name: getattr(given, name) or value for name, value in inherited.items()}
        if given.env is None:
            values |= {"env": spec.env.id, "factory": spec.env.factory}
        if given.openings is None:
            values["openings"] = spec.openings
        if given.deterministic is None:
            values["deterministic"] = job.deterministic
        return dataclasses.replace(given, seed=job.seed, **values)


def _identity(spec: RolloutSpec) -> Hashable:
    """A copy of a file is a policy of its own, and so is one file with other actions."""
    policy = spec.policy
    return policy.source or spec.name, policy.statistics, spec.deterministic, spec.frame_stack


def _difference(first: RolloutSpec, second: RolloutSpec) -> str:
    """How the games of the two differ, if they do."""
    ours, theirs = _game(first), _game(second)
    return next((f"{what} differs" for what in ours if ours[what] != theirs.get(what, ours[what])), "")


def _game(spec: RolloutSpec) -> dict[str, Any]:
    env = spec.env
    return {
        "the game": (env.id, env.factory and env.factory.sha256),
        "an argument of the game": env.arguments,
        "a wrapper": env.wrappers,
        "how the game is made": replace(env, factory=None, imports=[]),
        "--max-steps": spec.max_steps,
        "--openings": spec.openings,
        **{f"the version of {name}": version for name, version in spec.info.versions.items()},
        **{path: file.sha256 for path, file in spec.info.code.items()},
    }
