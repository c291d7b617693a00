"""The unlike environments of a VecEnv, which share the episodes among them as they do in SB3."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym


class Mixture(gym.Wrapper):
    """An episode's seed says which member plays it. The wrapper stands for the member last chosen."""

    def __init__(self, members: Sequence[Any], first_seed: int) -> None:
        super().__init__(members[0])
        self.members = list(members)
        self.first_seed = first_seed

    def choose(self, seed: int) -> int:
        """Counts down from the last member, since SB3 gives the later ones any episodes that are over."""
        place = (self.first_seed - seed - 1) % len(self.members)
        self.env = self.members[place]
        return place

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        if seed is not None:
            self.choose(seed)
        return self.env.reset(seed=seed, **({} if options is None else {"options": options}))

    def close(self) -> None:
        for member in self.members:
            member.close()


def members_of(env: Any) -> list[Any]:
    """Each environment that may play an episode of this one."""
    return env.members if isinstance(env, Mixture) else [env]
