"""Where each environment's baseline, the mean return of random actions, comes from."""

import dataclasses
import math
import re
from collections.abc import Sequence

import msgspec

from farm.errors import BadInput, did_you_mean
from farm.inputs.numbers import real_number
from farm.jobs.analyze.trials import Environment, Trial
from farm.jobs.session import Session
from farm.policies.formats.random import RANDOM
from farm.rollout.settings import Settings
from farm.rollout.spec import RolloutSpec


class Baseline(msgspec.Struct, frozen=True, omit_defaults=True):
    value: float = 0.0
    origin: str = "0, since it is not known"
    """The value in words, with how it was found."""
    caution: str = ""
    subject: int | None = None
    """Which of the job's random policies measures it."""


def given_baselines(texts: Sequence[str], trials: Sequence[Trial]) -> dict[str, Baseline]:
    """From `RETURN`, for every environment, and `ENV=RETURN`."""
    values: dict[str, float] = {}
    ids = {trial.env.id for trial in trials}
    for text in texts:
        env_id, _, number = (part.strip() for part in text.rpartition("="))
        if env_id and env_id not in ids:
            raise BadInput(f"--baseline {text}: no trial is on {env_id}.{did_you_mean(env_id, ids)}")
        values[env_id] = real_number(number, "--baseline")
        if not math.isfinite(values[env_id]):
            raise BadInput(f"--baseline must be a finite number, not {number}.")
    caution = ""
    if "" in values and len(shared := ids - set(values) - {""}) > 1:
        caution = f"One baseline serves {len(shared)} environments. --baseline ENV=RETURN gives each its own."
    return {
        str(trial.env): Baseline(value, f"{value:g}, given with --baseline", caution)
        for trial in trials
        if (value := values.get(trial.env.id, values.get(""))) is not None
    }


def name_environments(trials: Sequence[Trial], asked: Sequence[str]) -> tuple[list[Trial], dict[str, str]]:
    """The trials, where `--env` names those that had no environment, and the id to measure each logged id on.

    An id stands in for other versions of itself. Otherwise it is for the logs that name none, or for the
    only one that they name.
    """
    logged = {trial.env.id for trial in trials}
    measured_on = {old: new for new in asked for old in logged if _family(old) == _family(new)}
    spare = [new for new in asked if new not in measured_on.values()]
    if len(spare) > 1 or (spare and "" not in logged and (len(logged) > 1 or measured_on)):
        raise BadInput(
            f"It is not clear which trials --env {spare[-1]} is for. The logs name "
            f"{', '.join(sorted(logged - {''})) or 'no environment'}. Analyse one environment at a time."
        )
    if spare and "" not in logged:
        measured_on[logged.pop()] = spare[0]
    elif "" in logged and (spare or len(asked) == 1):
        env = Environment((spare or asked)[0])
        trials = [trial if trial.env.id else msgspec.structs.replace(trial, env=env) for trial in trials]
        measured_on[env.id] = env.id
    return list(trials), measured_on


def plan_baseline(
    env: Environment, asked_id: str | None, settings: Settings, session: Session, specs: list[RolloutSpec]
) -> Baseline:
    """Adds the random policy that measures it to `specs`. Without one, it is 0."""
    if not env.id:
        return Baseline(
            caution="Some logs do not name their environment, so their baseline is 0 and their strengths "
            "are plain returns. Give --env ID to measure it, or --baseline RETURN."
        )
    settings = dataclasses.replace(
        settings,
        env=asked_id or env.id,
        env_args={**env.arguments, **settings.env_args},
        imports=[*settings.imports, *env.imports],
        max_steps=env.max_steps,
    )
    try:
        (spec,) = session.planner.plan([RANDOM], settings)
    except BadInput as error:
        if asked_id:
            raise
        return Baseline(
            caution=f"The baseline of {env} is 0, so its strengths are plain returns. "
            f"{str(error).rstrip('.')} (or give --baseline {env.id}=RETURN)."
        )
    specs.append(spec.renamed(f"{RANDOM} for {env}"))
    return Baseline(subject=len(specs) - 1)


def _family(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id)
