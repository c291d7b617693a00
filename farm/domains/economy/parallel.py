"""One economy behind PettingZoo's parallel interface."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from farm.domains.economy.game import ByType, Economy
from farm.domains.economy.settings import SECTIONS, read_settings, unknown_settings
from farm.errors import BadInput, import_extra

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv
else:
    ParallelEnv = import_extra("pettingzoo", "pettingzoo").ParallelEnv


def parallel_env(**sections: dict[str, Any]) -> "ParallelEconomy":
    """The arguments are the sections `agents`, `world`, `train` and `choices` of an hparams.yaml."""
    if odd := sorted(set(sections) - set(SECTIONS)):
        raise BadInput(f"The economy takes {', '.join(SECTIONS)}, and not {', '.join(odd)}.")
    if unknown := unknown_settings(sections, "parallel_env"):
        raise BadInput(" ".join(unknown))
    return ParallelEconomy(Economy(read_settings(sections, "parallel_env")))


class ParallelEconomy(ParallelEnv):
    metadata = {"name": "economy_v0", "render_modes": []}
    render_mode = None

    def __init__(self, economy: Economy) -> None:
        self._economy, self._ids = economy, economy.settings.ids()
        self.possible_agents = [agent for ids in self._ids.values() for agent in ids]
        self.agents: list[str] = []
        self.observation_spaces, self.action_spaces = {}, {}
        for name, ids in self._ids.items():
            for agent in ids:
                self.observation_spaces[agent], self.action_spaces[agent] = economy.spaces_of(name)

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.agents = list(self.possible_agents)
        return self._by_agent(self._economy.reset(1)), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        chosen = {name: np.array([[actions[agent] for agent in ids]]) for name, ids in self._ids.items()}
        seen, rewards = self._economy.step(chosen)
        agents, over = self.agents, self._economy.over
        self.agents = [] if over else agents
        # Agents see the time, so the last step ends the game and does not merely cut it short.
        ends = dict.fromkeys(agents, over), dict.fromkeys(agents, False)
        return self._by_agent(seen), self._by_agent(rewards), *ends, {agent: {} for agent in agents}

    def _by_agent(self, values: ByType) -> dict[str, Any]:
        return {
            agent: value
            for name, ids in self._ids.items()
            for agent, value in zip(ids, values[name][0].copy(), strict=True)
        }
