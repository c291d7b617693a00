"""Any agent with the NetHack Challenge's interface: `Agent(num_envs, num_actions)` and `batched_step`."""

import inspect
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from farm.errors import BadInput
from farm.inputs.references import resolve_reference
from farm.inputs.user_code import imported_modules, own_code
from farm.spaces import Observations, Space
from farm.work import FileRef

EPISODES_PER_SLOT = 4
"""A group, which one fresh agent plays, has this many episodes for each of its slots."""


class AgentActor:
    """Serves one group. It makes its agent on the first call, so that an error there fails the group."""

    uses_masks = False

    def __init__(self, agent_class: Any, slots: int, actions: Space, on_start: Callable[[int], None]) -> None:
        """`on_start` gets the first slot's seed, after the first resets and before the agent is made."""
        self.fixed_slots: int | None = slots
        self._on_start = on_start
        self._make = lambda: agent_class(slots, action_count(actions))
        self._agent: Any = None
        self._space = actions
        self.observe(np.zeros(slots), np.zeros(slots, bool), [{} for _ in range(slots)])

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
            self._on_start(int(seeds[0]))
            self._agent = self._make()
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
                f"batched_step must return one action for each of {count} slots: {actions!r:.80}"
            )
        if not self._space.dtype:
            return np.fromiter(actions, object, count)
        given = np.asarray(actions).reshape(count, *self._space.shape)
        converted = given.astype(self._space.dtype)
        if converted.dtype.kind != "f" and (converted != given).any():
            raise ValueError(f"batched_step must return whole numbers for {self._space}: {actions!r:.80}")
        return converted


def action_count(actions: Space) -> int:
    """The number of choices, or of values in one action."""
    return actions.sizes[0] if actions.kind == "Discrete" else int(np.prod(actions.shape))


def load_agent(reference: str, pickled: Path | None) -> Any:
    """The class that `module:name` names, or that a Python caller passed."""
    return pickle.loads(pickled.read_bytes()) if pickled else resolve_reference(reference)


def inspect_agent(reference: str, pickled: Path | None) -> dict[str, FileRef]:
    """Checks the class in the helper process, and returns the user's code that it imports."""
    agent_class = load_agent(reference, pickled)
    if not callable(agent_class) or (
        inspect.isclass(agent_class) and not hasattr(agent_class, "batched_step")
    ):
        raise BadInput(
            f"{reference} is not an agent. It must be a class that takes (num_envs, num_actions) and has "
            "batched_step(observations, rewards, dones, infos)."
        )
    return own_code(imported_modules())
