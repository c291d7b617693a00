"""Everything but the seed that decides an episode. A run stores it, and each worker builds from it."""

from collections.abc import Mapping

import msgspec

from farm.envs.gymnasium_slots import Engine
from farm.envs.spec import EnvInfo, EnvSpec, EnvTrial
from farm.helper import Helper
from farm.policies.artifact import PolicyArtifact
from farm.policies.preparing import policy_files
from farm.policies.runtimes.agent import EPISODES_PER_SLOT
from farm.store.folder import RunFolder
from farm.work import FileRef, Task


class RolloutSpec(msgspec.Struct, frozen=True, kw_only=True):
    policy: PolicyArtifact
    env: EnvSpec
    facts: EnvInfo
    engine: Engine
    deterministic: bool
    max_steps: int
    frame_stack: int = 1
    episode_timeout: float | None = None
    metrics: list[str] = []
    slices: list[str] = []
    agent_slots: int = 0

    @property
    def group(self) -> int:
        """How many episodes are run, retried and replayed as one."""
        return self.agent_slots * EPISODES_PER_SLOT or 1

    @property
    def compiled(self) -> bool:
        """Whether it runs on farm's own version of a stock environment."""
        return self.engine == "array" and not self.facts.array

    @property
    def physics(self) -> dict[str, object]:
        """The arguments of farm's own version of a stock environment."""
        return {key: value for key, value in self.env.arguments.items() if key != "max_episode_steps"}

    @property
    def fused(self) -> bool:
        dense = self.policy.kind in ("lowered", "random") and not self.policy.uses_masks
        return self.compiled and dense and self.frame_stack == 1 and not (self.metrics or self.slices)

    @property
    def mode(self) -> str:
        if self.policy.kind == "agent":
            return "agent's own"
        return "deterministic" if self.deterministic else "sampled"

    @property
    def path(self) -> str:
        """For people: how the policy and the environment run."""
        policy = {"lowered": "lowered kernel", "torch": "torch", "random": "random", "agent": "Python agent"}
        env = {"array": "array environment", "gymnasium": "Gymnasium", "envpool": "EnvPool"}
        joint = "fused with" if self.fused else "on"
        return f"{policy[self.policy.kind]} {joint} {env[self.engine]}"


DEFAULT_STALL_SECONDS = 60.0
_CANARY_EPISODES = 4
_MOST_FUSED_STEPS = 10**8
_STEPPED_BATCH_SECONDS = 1.2
"""Slots fall idle at the end of a batch, so a loop that Python steps wants fewer, longer batches."""


class Subject(msgspec.Struct, frozen=True, kw_only=True):
    setup: RolloutSpec
    trial: EnvTrial
    code: dict[str, FileRef] = {}
    """The user's modules that the policy and the environment import."""
    warnings: list[str] = []

    @property
    def name(self) -> str:
        return self.setup.policy.name

    def inputs(self) -> list[FileRef]:
        """The files whose change would change the rows."""
        policy = self.setup.policy
        return [file for file in (policy.source, policy.statistics, self.setup.env.factory) if file]

    def located(self, run: RunFolder) -> "Subject":
        """With the run's own copies of the files that it keeps."""
        replace, policy, env = msgspec.structs.replace, self.setup.policy, self.setup.env
        policy = replace(
            policy,
            source=policy.source and run.locate(policy.source),
            statistics=policy.statistics and run.locate(policy.statistics),
        )
        env = replace(env, factory=env.factory and run.locate(env.factory))
        return replace(self, setup=replace(self.setup, policy=policy, env=env))

    def files(self, helper: Helper) -> dict[str, FileRef]:
        policy, env = self.setup.policy, self.setup.env
        if policy.kind == "agent":
            files = {"agent": policy.source} if policy.source else {}
        else:
            files = policy_files(policy, helper, env.imports)
        return files | ({"factory": env.factory} if env.factory else {})

    def task(self, name: str, seed: int, helper: Helper, shipped: Mapping[str, FileRef]) -> Task:
        setup = self.setup
        reproducible = self.trial.checked and not self.trial.flaw
        return Task(
            name=name,
            entry="farm.rollout.runner:start",
            payload=msgspec.msgpack.encode((setup, seed)),
            files=self.files(helper),
            shipped={**self.code, **shipped},
            packages=self._packages(),
            grain=setup.group,
            least_batch=self._least_batch(),
            most_batch=max(1, min(65_536, _MOST_FUSED_STEPS // setup.max_steps)) if setup.fused else 65_536,
            canary=max(_CANARY_EPISODES, setup.group) if reproducible else 0,
            batch_seconds=None if setup.fused else _STEPPED_BATCH_SECONDS,
            stall_seconds=None if setup.fused else self._stall_seconds(),
        )

    def _packages(self) -> tuple[str, ...]:
        setup = self.setup
        own = {path.partition("/")[0].removesuffix(".py") for path in self.code}
        needed = [*([] if setup.compiled else setup.facts.modules), *setup.policy.modules]
        needed += {"torch": ["stable_baselines3"]}.get(setup.policy.kind, [])
        return tuple(sorted(set(needed) - own))

    def _least_batch(self) -> int:
        if self.setup.policy.kind == "torch":
            # A padded batch costs the same however few of its slots are live.
            return 8 if len(self.setup.facts.observations.shape) == 3 else 128
        if self.setup.engine == "envpool":
            # A wave runs until its longest episode ends, and a step of few slots costs mostly Python.
            return 32
        return 192 if self.setup.compiled else self.setup.group

    def _stall_seconds(self) -> float:
        """With room to make an environment or load an agent, which is no part of an episode."""
        room = 2 + 2 * self.trial.build_seconds + (10 if self.setup.policy.kind in ("agent", "torch") else 0)
        return (self.setup.episode_timeout or DEFAULT_STALL_SECONDS) + room
