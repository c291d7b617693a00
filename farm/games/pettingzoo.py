"""Any PettingZoo environment as the learner's game: one instance for each game of a batch."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from farm.envs.multi_agent import GameInstance, legal_moves, open_game, stock_game
from farm.errors import BadInput, import_extra
from farm.games.interface import Role, View, make_role, to_action, without_mask
from farm.inputs.references import resolve_reference
from farm.inputs.yaml_files import parse_yaml
from farm.rollout.seats import agent_type
from farm.seeds import seed_global_generators


class PettingZooGame:
    """In a turn-based game a step is one move, and a reward counts from when its agent hears of it."""

    def __init__(self, reference: str, arguments: str) -> None:
        self._make = functools.partial(_make, reference, arguments)
        first = self._make()
        self._instances = [first]
        self._playing: list[GameInstance] = []
        groups: dict[str, list[Any]] = {}
        for agent in first.agents:
            groups.setdefault(agent_type(agent), []).append(agent)
        self.roles = {name: _role_of(first.env, name, agents) for name, agents in groups.items()}
        self._places = {
            agent: (name, at) for name, agents in groups.items() for at, agent in enumerate(agents)
        }
        self._seen_spaces = {name: without_mask(role.observation_space) for name, role in self.roles.items()}

    def reset(self, seeds: np.ndarray) -> dict[str, View]:
        self._instances += [self._make() for _ in range(len(self._instances), len(seeds))]
        self._playing = self._instances[: len(seeds)]
        # A game that draws from these then still gives the same batch on any worker.
        seed_global_generators(int(seeds[0]))
        for instance, seed in zip(self._playing, seeds.tolist(), strict=True):
            instance.reset(seed)
        return self._views()

    def step(self, actions: Mapping[str, np.ndarray]) -> tuple[dict[str, View], dict[str, np.ndarray]]:
        games = len(self._playing)
        rewards = {name: np.zeros((games, len(role.agents))) for name, role in self.roles.items()}
        for game, instance in enumerate(self._playing):
            if not instance.waiting:
                continue
            chosen = {}
            for agent in instance.waiting:
                name, at = self._places[agent]
                chosen[agent] = to_action(self.roles[name], actions[name][game, at])
            instance.step(chosen)
            for agent, reward, _ in instance.told:
                name, at = self._places[agent]
                rewards[name][game, at] = reward
        return self._views(), rewards

    def indicators(self) -> dict[str, float]:
        return {}

    def close(self) -> None:
        for instance in self._instances:
            instance.close()

    def _views(self) -> dict[str, View]:
        shapes = {name: (len(self._playing), len(role.agents)) for name, role in self.roles.items()}
        seen = {name: np.zeros((*shapes[name], role.inputs), np.float32) for name, role in self.roles.items()}
        acting = {name: np.zeros(shape, bool) for name, shape in shapes.items()}
        masks: dict[str, np.ndarray] = {}
        for game, instance in enumerate(self._playing):
            for agent, (observation, info) in instance.waiting.items():
                name, at = self._places[agent]
                role = self.roles[name]
                seen[name][game, at] = _flat(self._seen_spaces[name], observation, role)
                acting[name][game, at] = True
                mask = legal_moves(observation, info)
                if mask is not None and role.sizes:
                    if name not in masks:
                        masks[name] = np.ones((*shapes[name], sum(role.sizes)), bool)
                    # In a turn-based game that was made parallel, an agent that waits has no legal move.
                    masks[name][game, at] = mask if mask.any() else True
        return {name: View(seen[name], acting[name], masks.get(name)) for name in self.roles}


def _flat(space: Any, observation: Any, role: Role) -> np.ndarray:
    flat = np.asarray(spaces.flatten(space, observation))
    if flat.size != role.inputs:
        raise ValueError(f"A {role.name} was shown {flat.size} numbers, and its space holds {role.inputs}.")
    return flat


def _make(reference: str, arguments: str) -> GameInstance:
    import_extra("pettingzoo", "pettingzoo")
    factory = stock_game(reference) or resolve_reference(reference)
    try:
        env = factory(**parse_yaml(arguments, "game_args"))
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(
            f"{reference} raised {type(error).__name__}: {error}. Check `game` and `game_args`."
        ) from error
    return open_game(env, reference)


def _role_of(env: Any, name: str, agents: list[Any]) -> Role:
    if "/" in name or "\0" in name:
        raise BadInput(f"The agent type {name!r} cannot be part of a file's name. Give the agents other ids.")
    first, *others = (make_role(name, list(map(str, agents)), *_spaces(env, agent)) for agent in agents)
    for agent, other in zip(agents[1:], others, strict=True):
        if other.inputs != first.inputs or other.action_space != first.action_space:
            raise BadInput(
                f"{agents[0]} and {agent} are both of type {name!r} and would share a policy, but their "
                "spaces differ. Give them ids that differ before the last underscore."
            )
    return first


def _spaces(env: Any, agent: Any) -> tuple[Any, Any]:
    return env.observation_space(agent), env.action_space(agent)
