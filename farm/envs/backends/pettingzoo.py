"""A PettingZoo game's own code, with a policy in each seat."""

from typing import TYPE_CHECKING

from farm.envs.backends import Backend

if TYPE_CHECKING:
    from farm.rollout.spec import RolloutSpec


class PettingZooBackend(Backend):
    title = "PettingZoo"
    engine = "pettingzoo"
    runner = "farm.games.loop:GameRunner"
    least_batch = 32

    def obstacle(self, spec: "RolloutSpec") -> str | None:
        return None if spec.seats else f"{spec.env.id} is not a PettingZoo game."
