"""Plays a spec in this process, on one back end or another."""

from msgspec.structs import replace

from farm.envs.inspection import inspect_env
from farm.envs.spec import EnvSpec
from farm.policies.artifact import PolicyArtifact
from farm.rollout.provenance import Provenance
from farm.rollout.runner import open_runner
from farm.rollout.spec import RolloutSpec
from farm.work import Batch


def spec_for(env, *, masks=False, max_steps=300, **fields):
    """For the random policy."""
    env = EnvSpec(id=env) if isinstance(env, str) else env
    info = replace(inspect_env(env), checked=True)
    policy = PolicyArtifact(
        name="random", format="random", runtime="random", actions=info.actions, uses_masks=masks
    )
    return RolloutSpec(
        policy=policy,
        env=env,
        info=info,
        deterministic=False,
        max_steps=max_steps,
        backends=["compiled", "gymnasium"],
        **fields,
    )


def play(spec, episodes, files=None):
    return open_runner(spec, 0, files or {}).run(Batch(0, episodes))


def content(rows):
    columns = {name: c if isinstance(c, list) else (c.dtype, c.tobytes()) for name, c in rows.columns.items()}
    return columns, rows.failures


def compare_with_python(spec, episodes, files=None):
    """Asserts the same rows, and returns the share that Python had to play, with the reason."""
    rows = play(spec, episodes, files)
    assert content(rows) == content(play(replace(spec, backends=["gymnasium"]), episodes, files))
    fallback = Provenance.read(rows.computed_by).fallback
    return (fallback.share, fallback.reason) if fallback else (0, "")
