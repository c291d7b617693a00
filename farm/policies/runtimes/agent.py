"""Any agent with the NetHack Challenge's interface: `Agent(num_envs, num_actions)` and `batched_step`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from farm.policies.actor import Actor
from farm.policies.artifact import PolicyArtifact
from farm.policies.device import prepare_for_own_code
from farm.policies.objects import load_object
from farm.policies.runtimes import Runtime
from farm.seeds import SEED_COUNT, seed_global_generators
from farm.spaces import Observations, Space


class AgentRuntime(Runtime):
    title = "Python agent"
    start_seconds = 10.0
    uses_gpu = True
    own_mode = "agent's own"

    def actor(self, policy: PolicyArtifact, files: Mapping[str, Path], deterministic: bool) -> Actor:
        assert policy.actions
        agent_class = load_object(policy, files)
        prepare_for_own_code()
        return AgentActor(agent_class, policy.group_slots, policy.actions)


class AgentActor:
    """A `GroupActor`. It makes a group's agent on the first call, so that an error there fails the group."""

    uses_masks = False

    def __init__(self, agent_class: Any, slots: int, actions: Space) -> None:
        self.fixed_slots: int | None = slots
        self._agent_class = agent_class
        self._slots = slots
        self._space = actions
        self._agent: Any = None

    def begin_group(self) -> None:
        self._agent = None
        self.observe(np.zeros(self._slots), np.zeros(self._slots, bool), [{} for _ in range(self._slots)])

    def observe(self, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[dict[str, Any]]) -> None:
        self._last = (rewards.tolist(), dones.tolist(), list(infos))

    def act(
        self,
        slots: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        if self._agent is None:
            # Only a worker's first group makes environments, and their draws must not shift the agent's.
            seed_global_generators(int(seeds[0]) + SEED_COUNT)
            self._agent = self._agent_class(self._slots, _action_count(self._space))
            prepare_for_own_code()
        if isinstance(observations, dict):
            listed = [{key: part[row] for key, part in observations.items()} for row in range(len(slots))]
        else:
            listed = list(observations)
        return self._as_array(self._agent.batched_step(listed, *self._last), len(slots))

    def _as_array(self, actions: Any, count: int) -> np.ndarray:
        if hasattr(actions, "detach"):
            actions = actions.detach().cpu().numpy()
        if not hasattr(actions, "__len__") or len(actions) != count:
            raise ValueError(
                f"batched_step must return one action for each of {count} observations: {actions!r:.80}"
            )
        if not self._space.dtype:
            return np.fromiter(actions, object, count)
        given = np.asarray(actions).reshape(count, *self._space.shape)
        converted = given.astype(self._space.dtype)
        if converted.dtype.kind != "f" and (converted != given).any():
            raise ValueError(f"batched_step must return whole numbers for {self._space}: {actions!r:.80}")
        return converted


def _action_count(actions: Space) -> int:
    """The number of choices, or of values in one action."""
    return actions.sizes[0] if actions.kind == "Discrete" else int(np.prod(actions.shape))
