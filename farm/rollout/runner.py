"""The worker's side of an evaluation: builds the policy and environment, and runs batches of episodes."""

from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
import numpy as np

from farm.envs.backends.classic.fused import FusedLoop
from farm.envs.gymnasium_slots import open_slots
from farm.envs.outcomes import FAILED, Outcomes
from farm.envs.slots import Slots
from farm.errors import BadInput
from farm.inputs.references import import_module
from farm.kernels.network import Head, Network, load_scalings
from farm.policies.actor import Actor
from farm.policies.building import build_actor
from farm.policies.runtimes.agent import AgentActor, load_agent
from farm.policies.runtimes.native import LoweredActor
from farm.rollout.loop import UNUSABLE_OUTPUT, EpisodeLoop
from farm.rollout.spec import RolloutSpec
from farm.rollout.transforms import ObservationPipeline
from farm.seeds import SEED_COUNT, episode_seeds, seed_global_generators
from farm.spaces import Space
from farm.work import Batch, Rows, Runner

GYMNASIUM_SLOTS = 32
ARRAY_SLOTS = 256

_warm_slots: dict[bytes, Slots] = {}
"""The simulators last used, which the next policy on the same environment takes over."""


def start(payload: bytes, files: Mapping[str, Path]) -> Runner:
    setup, run_seed = msgspec.msgpack.decode(payload, type=tuple[RolloutSpec, int])
    return open_runner(setup, run_seed, files)


def open_runner(setup: RolloutSpec, run_seed: int, files: Mapping[str, Path]) -> Runner:
    return FusedRunner(setup, run_seed, files) if setup.fused else LoopRunner(setup, run_seed, files)


class FusedRunner:
    def __init__(self, setup: RolloutSpec, run_seed: int, files: Mapping[str, Path]) -> None:
        network = Network.load(files["network"]) if "network" in files else _uniform(setup)
        scaling = load_scalings(files["scalings"])[""] if "scalings" in files else None
        self._run_seed = run_seed
        self._loop = FusedLoop(
            setup.env.id, setup.physics, network, scaling, setup.deterministic, setup.max_steps
        )

    def run(self, batch: Batch) -> Rows:
        outcomes = Outcomes(batch.stop - batch.start)
        seeds = episode_seeds(self._run_seed, batch.start, batch.stop)
        outcomes.returns, outcomes.lengths, outcomes.status = self._loop.run(seeds)[:3]
        for index in np.flatnonzero(outcomes.status == FAILED).tolist():
            outcomes.fail(index, UNUSABLE_OUTPUT)
        return outcomes.rows(batch.start)


class LoopRunner:
    def __init__(
        self, setup: RolloutSpec, run_seed: int, files: Mapping[str, Path], slots: Slots | None = None
    ) -> None:
        """`slots` replaces the environment, as when a replay is filmed."""
        for module in setup.env.imports:
            import_module(module)
        self._setup, self._run_seed = setup, run_seed
        self._new_actor = _actor_source(setup, files)
        count = slot_count(setup, self._new_actor())
        self._slots = (lambda: slots) if slots else (lambda: warm_slots(setup, files.get("factory"), count))
        scalings = load_scalings(files["scalings"]) if "scalings" in files else {}
        self._sight = ObservationPipeline(
            setup.facts.observations,
            self._slots().count,
            scalings,
            setup.frame_stack,
            setup.policy.observations,
        )

    def run(self, batch: Batch) -> Rows:
        setup, count = self._setup, batch.stop - batch.start
        seeds = episode_seeds(self._run_seed, batch.start, batch.stop)
        loop = EpisodeLoop(self._slots(), self._sight, setup.max_steps, setup.metrics, setup.slices)
        if not setup.agent_slots:
            return loop.run(self._new_actor(), seeds, batch.pulse, batch.start).rows(batch.start)
        outcomes = Outcomes(count, setup.metrics, setup.slices)
        for low in range(0, count, setup.group):
            seed_global_generators(int(seeds[low]))
            group = seeds[low : low + setup.group]
            outcomes.paste(low, loop.run(self._new_actor(), group, batch.pulse, batch.start + low))
        return outcomes.rows(batch.start)


def slot_count(setup: RolloutSpec, actor: Actor) -> int:
    if setup.env.seed_globals and not setup.agent_slots:
        return 1
    return actor.fixed_slots or (GYMNASIUM_SLOTS if setup.engine == "gymnasium" else ARRAY_SLOTS)


def warm_slots(setup: RolloutSpec, factory: Path | None, count: int) -> Slots:
    env = msgspec.structs.replace(setup.env, factory=None)
    code = {path: file.sha256 for path, file in setup.facts.code.items()}
    key = msgspec.msgpack.encode(
        [
            env,
            setup.env.factory and setup.env.factory.sha256,
            code,
            setup.engine,
            setup.episode_timeout,
            _needs_only_physics(setup),
            count,
        ]
    )
    if key not in _warm_slots:
        while _warm_slots:
            _warm_slots.popitem()[1].close()
        _warm_slots[key] = _open(setup, factory, count)
    return _warm_slots[key]


def _open(setup: RolloutSpec, factory: Path | None, count: int) -> Slots:
    if setup.compiled:
        from farm.envs.backends.classic.array_env import ClassicEnv

        return Slots(ClassicEnv(setup.env.id, setup.physics, count))
    if setup.engine == "envpool":
        from farm.envs.backends.envpool import PooledSlots

        return PooledSlots(setup.env, count)
    slots: Slots | None = None
    if _needs_only_physics(setup):
        from farm.envs.backends.direct import open_direct

        slots = open_direct(setup.env, count)
    slots = slots or open_slots(setup.env, factory, count, setup.episode_timeout)
    for what, then, space in (
        ("observations", setup.facts.observations, slots.observation_space),
        ("actions", setup.facts.actions, slots.action_space),
    ):
        if str(now := Space.of(space)) != str(then):
            raise BadInput(
                f"The {what} of {setup.env.id} were {then} when the run began, and are {now} here. "
                "Use the same version of the environment everywhere."
            )
    return slots


def _needs_only_physics(setup: RolloutSpec) -> bool:
    """The environment is a stock one with no wrapper, and nothing reads its infos or times its steps."""
    watched = setup.metrics or setup.slices or setup.agent_slots or setup.episode_timeout
    return setup.facts.stock and setup.facts.bare and not watched


def _actor_source(setup: RolloutSpec, files: Mapping[str, Path]) -> Callable[[], Actor]:
    """An agent is made afresh for each group. Any other policy keeps nothing between episodes."""
    if setup.policy.kind == "agent":
        agent_class = load_agent(setup.policy.algorithm, files.get("agent"))
        return lambda: AgentActor(agent_class, setup.agent_slots, setup.facts.actions, _seed_for_agent)
    if setup.policy.kind == "random":
        actor: Actor = LoweredActor(_uniform(setup), deterministic=False, uses_masks=setup.policy.uses_masks)
    else:
        actor = build_actor(setup.policy, files, setup.deterministic)
    return lambda: actor


def _seed_for_agent(seed: int) -> None:
    """Only a worker's first group makes environments, and what they draw must not shift an agent's draws."""
    seed_global_generators(seed + SEED_COUNT)


def _uniform(setup: RolloutSpec) -> Network:
    return Network(setup.facts.observations, (), Head("uniform", setup.facts.actions))
