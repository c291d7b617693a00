"""Members as files: SB3 models, or NumPy arrays for a function's vectors."""

import io
import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from farm.errors import BadInput
from farm.files import write_whole
from farm.helper import Helper
from farm.inputs.digests import require_unchanged
from farm.jobs.evolve.job import Evolution
from farm.jobs.evolve.population import Population, read_front
from farm.jobs.evolve.search import PolicyProblem
from farm.jobs.job import load_job
from farm.report.document import Block, Caution, Code, Document, Section, Text
from farm.report.numbers import count
from farm.rollout.spec import RolloutSpec
from farm.store.folder import RunFolder

_MOST_NAMED = 10


@dataclass(frozen=True)
class Saved:
    job: Evolution
    files: dict[int, Path]
    clean = True

    def to_json(self) -> dict[str, Any]:
        problem = self.job.search.problem
        return {
            "algorithm": problem.architecture.algorithm if isinstance(problem, PolicyProblem) else None,
            "members": [{"id": member, "file": str(path)} for member, path in self.files.items()],
        }

    def document(self) -> Document:
        member, path = next(iter(self.files.items()))
        answer = f"Member {member} is saved as {path}."
        if len(self.files) > 1:
            answer = f"{count(len(self.files), 'member')} are saved in {path.parent}."
        return Document("", answer, [Section("", list(self._uses(path)))])

    def _uses(self, path: Path) -> Iterator[Block]:
        problem = self.job.search.problem
        if not isinstance(problem, PolicyProblem):
            yield Code(f"x = numpy.load({str(path)!r})")
            return
        algorithm = problem.architecture.algorithm
        package = "sb3_contrib" if algorithm == "MaskablePPO" else "stable_baselines3"
        yield Text("To evaluate:")
        yield Code(shlex.join(["farm", "eval", str(path), *_env_flags(problem.spec)]))
        yield Text("To load:")
        yield Code(f"from {package} import {algorithm}\nmodel = {algorithm}.load({str(path)!r})")
        if "scalings" in self.job.files:
            yield Caution(
                f"It needs observations normalised by {_statistics_beside(path)}. Keep the two together."
            )
        if problem.spec.env.vec_wrappers:
            yield Caution(
                "It was evolved behind VecEnv wrappers of its Zoo folder, which that command does not add."
            )


def save_members(run: RunFolder, members: Sequence[int], to: Path | None) -> Saved:
    job = load_job(run)
    population = Population.load(run.results) if isinstance(job, Evolution) else None
    if not isinstance(job, Evolution) or population is None:
        raise BadInput(f"{run.path} holds no evolved population. Give the folder of a `farm evolve` run.")
    genomes = dict(zip(population.ids.tolist(), population.genomes, strict=True))
    front = [member.id for member in read_front(run.results, job.search, population, job.held_out).members]
    wanted = list(dict.fromkeys(members)) or front
    if not wanted or not set(wanted) <= genomes.keys():
        missing = next((f"member {each}" for each in wanted if each not in genomes), "front")
        listed = ", ".join(map(str, front[:_MOST_NAMED])) + (", ..." if len(front) > _MOST_NAMED else "")
        raise BadInput(
            f"The last population of {run.path} has no {missing}. Name some of its front: [{listed}]."
        )
    problem = job.search.problem
    paths = _paths(
        wanted, to or run.path / "members", ".zip" if isinstance(problem, PolicyProblem) else ".npy"
    )
    if isinstance(problem, PolicyProblem):
        _save_models(problem, _scalings(job, run), {paths[each]: genomes[each] for each in wanted})
    else:
        for each in wanted:
            np.save(content := io.BytesIO(), genomes[each])
            _write(paths[each], content.getvalue())
    return Saved(job, paths)


def _paths(members: list[int], to: Path, suffix: str) -> dict[int, Path]:
    if to.suffix.lower() not in (".zip", ".npy"):
        return {member: to / f"member-{member}{suffix}" for member in members}
    if to.suffix.lower() != suffix:
        raise BadInput(f"This run's members are saved as {suffix} files. Give --to such a name, or a folder.")
    if len(members) > 1:
        raise BadInput(f"{len(members):,} members cannot share {to}. Name one member, or give --to a folder.")
    return {members[0]: to}


def _scalings(job: Evolution, run: RunFolder) -> Path | None:
    files = job.located(run)
    require_unchanged(files.values())
    return Path(files["scalings"].path) if "scalings" in files else None


def _save_models(problem: PolicyProblem, scalings: Path | None, genomes: dict[Path, np.ndarray]) -> None:
    module = "farm.jobs.evolve.sb3_models"
    with Helper() as helper:
        seen = problem.spec.info
        statistics = scalings and helper.call(
            f"{module}:pack_statistics", seen.observations, seen.actions, scalings
        )
        for path, genome in genomes.items():
            if statistics:
                _write(_statistics_beside(path), statistics)
            elif _statistics_beside(path).exists():
                raise BadInput(
                    f"{_statistics_beside(path)} belongs to another model, and would be applied to this one. "
                    "Remove it, or choose another name."
                )
            _write(path, helper.call(f"{module}:pack_model", problem.architecture, genome, bool(statistics)))


def _statistics_beside(model: Path) -> Path:
    """Under the name that `farm eval` looks for."""
    return model.with_name(f"{model.stem}_vecnormalize.pkl")


def _write(path: Path, content: bytes) -> None:
    try:
        write_whole(path, content)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Choose another place with --to.") from error


def _env_flags(spec: RolloutSpec) -> Iterator[str]:
    env = spec.env
    yield from ("--env", env.id)
    for key, value in env.arguments.items():
        yield from ("--env-arg", f"{key}={value!r}")
    for module in env.imports:
        yield from ("--import", module)
    for each in env.wrappers:
        yield from (
            "--wrapper",
            json.dumps({each.reference: each.arguments}) if each.arguments else each.reference,
        )
    if spec.frame_stack > 1:
        yield from ("--frame-stack", str(spec.frame_stack))
    if spec.max_steps != spec.info.time_limit:
        yield from ("--max-steps", str(spec.max_steps))
    yield from ["--seed-globals"] * env.seed_globals + ["--fresh-envs"] * env.fresh
