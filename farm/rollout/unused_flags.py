"""Flags that a run's policies or environment cannot honour. Each gets a warning."""

from collections.abc import Iterator, Sequence

from farm.files import expand_home
from farm.policies.sources import Policy, names_a_file
from farm.rollout.settings import Settings
from farm.rollout.spec import RolloutSpec


def with_unused_flags(
    specs: Sequence[RolloutSpec], policies: Sequence[Policy], settings: Settings
) -> list[RolloutSpec]:
    """The specs, with those warnings. A flag that suits some policies of a run need not suit the others."""
    shared = list(_unused_by_all(specs, policies, settings))
    return [spec.warning(*shared, *_unused_by(spec, settings)) for spec in specs]


def _unused_by_all(
    specs: Sequence[RolloutSpec], policies: Sequence[Policy], settings: Settings
) -> Iterator[str]:
    paths = [expand_home(each) for each in policies if isinstance(each, str) and names_a_file(each)]
    if settings.checkpoints and not any(path.is_dir() for path in paths):
        yield "--checkpoints has no effect: it chooses among the models of a folder, and none was given."
    if any(spec.seats or not spec.runtime.ignores_observations for spec in specs):
        return
    given = {
        "--deterministic": settings.deterministic,
        "--normalize": (settings.normalize or "none").lower() != "none",
        "--frame-stack": (settings.frame_stack or 1) > 1,
    }
    for flag in filter(given.get, given):
        yield f"{flag} has no effect on `random`, which draws its actions whatever it sees."


def _unused_by(spec: RolloutSpec, settings: Settings) -> Iterator[str]:
    if spec.runtime.own_mode and settings.deterministic is not None:
        flag = "--deterministic" if settings.deterministic else "--stochastic"
        yield f"{spec.name}: {flag} has no effect, since it chooses its own actions."
    if not spec.info.array:
        return
    if settings.episode_timeout:
        yield f"{spec.env.id} steps many episodes at once, so --episode-timeout bounds only each single step."
    given = {
        "--fresh-envs": settings.fresh_envs,
        "--seed-globals": settings.seed_globals,
        "--num-envs": settings.num_envs,
    }
    for flag in () if spec.info.vector else filter(given.get, given):
        yield f"{flag} has no effect on {spec.env.id}, an array environment that sets its own batch size."
