"""Any PettingZoo parallel environment as a game: one instance for each game of a batch."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from farm.errors import BadInput, import_extra
from farm.games.interface import MASK, Role, View, has_mask, make_role, to_action, without_mask
from farm.inputs.references import resolve_reference
from farm.inputs.yaml_files import parse_yaml
from farm.seeds import seed_global_generators


def agent_type(agent: object) -> str:
    return str(agent).rpartition("_")[0] or str(agent)


class ParallelGame:
    def __init__(self, reference: str, arguments: str) -> None:
        self._make = functools.partial(_make, reference, arguments)
        first = self._make()
        self._envs = [first]
        groups: dict[str, list[Any]] = {}
        for agent in first.possible_agents:
            groups.setdefault(agent_type(agent), []).append(agent)
        self.roles = {name: _role_of(first, name, agents) for name, agents in groups.items()}
        self._places = {
            agent: (name, at) for name, agents in groups.items() for at, agent in enumerate(agents)
        }
        self._seen_spaces = {name: without_mask(role.observation_space) for name, role in self.roles.items()}
        self._acting: list[list[Any]] = []

    def reset(self, seeds: np.ndarray) -> dict[str, View]:
        self._envs += [self._make() for _ in range(len(self._envs), len(seeds))]
        # A game that draws from these then still gives the same batch on any worker.
        seed_global_generators(int(seeds[0]))
        starts = [env.reset(seed=seed) for env, seed in zip(self._envs, seeds.tolist(), strict=False)]
        self._acting = [list(env.agents) for env in self._envs[: len(seeds)]]
        return self._views(starts)

    def step(self, actions: Mapping[str, np.ndarray]) -> tuple[dict[str, View], dict[str, np.ndarray]]:
        games = len(self._acting)
        rewards = {name: np.zeros((games, len(role.agents))) for name, role in self.roles.items()}
        shown: list[tuple[Any, Any]] = [({}, {})] * games
        for game, (env, acting) in enumerate(zip(self._envs, self._acting, strict=False)):
            if not acting:
                continue
            chosen = {}
            for agent in acting:
                name, at = self._places[agent]
                chosen[agent] = to_action(self.roles[name], actions[name][game, at])
            observations, earned, terminated, truncated, infos = env.step(chosen)
            for agent, reward in earned.items():
                name, at = self._places[agent]
                rewards[name][game, at] = reward
            # Some environments mark an agent as done and leave it in `agents`.
            self._acting[game] = [
                each for each in env.agents if not (terminated.get(each) or truncated.get(each))
            ]
            shown[game] = observations, infos
        return self._views(shown), rewards

    def indicators(self) -> dict[str, float]:
        return {}

    def close(self) -> None:
        for env in self._envs:
            with contextlib.suppress(Exception):
                env.close()

    def _views(self, shown: list[tuple[Any, Any]]) -> dict[str, View]:
        shapes = {name: (len(shown), len(role.agents)) for name, role in self.roles.items()}
        seen = {name: np.zeros((*shapes[name], role.inputs), np.float32) for name, role in self.roles.items()}
        acting = {name: np.zeros(shape, bool) for name, shape in shapes.items()}
        masks: dict[str, np.ndarray] = {}
        for game, (observations, infos) in enumerate(shown):
            for agent in self._acting[game]:
                name, at = self._places[agent]
                role, observation = self.roles[name], observations[agent]
                seen[name][game, at] = _flat(self._seen_spaces[name], observation, role)
                acting[name][game, at] = True
                mask = _mask(role, observation, (infos or {}).get(agent) or {})
                if mask is not None:
                    if name not in masks:
                        masks[name] = np.ones((*shapes[name], sum(role.sizes)), bool)
                    # In a turn-based game, an agent that waits has no legal move, and its action is ignored.
                    masks[name][game, at] = mask if mask.any() else True
        return {name: View(seen[name], acting[name], masks.get(name)) for name in self.roles}


def _flat(space: Any, observation: Any, role: Role) -> np.ndarray:
    flat = np.asarray(spaces.flatten(space, observation))
    if flat.size != role.inputs:
        raise ValueError(f"A {role.name} was shown {flat.size} numbers, and its space holds {role.inputs}.")
    return flat


def _mask(role: Role, observation: Any, info: Mapping[str, Any]) -> np.ndarray | None:
    mask = observation[MASK] if has_mask(role.observation_space) else info.get(MASK)
    if mask is None or not role.sizes:
        return None
    return np.concatenate([np.ravel(part) for part in mask]) if isinstance(mask, tuple) else np.ravel(mask)


def _make(reference: str, arguments: str) -> Any:
    pettingzoo = import_extra("pettingzoo", "pettingzoo")
    factory = resolve_reference(reference)
    try:
        env = factory(**parse_yaml(arguments, "game_args"))
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(
            f"{reference} raised {type(error).__name__}: {error}. Check `game` and `game_args`."
        ) from error
    if isinstance(env, pettingzoo.AECEnv):
        raise BadInput(
            f"{reference} is a turn-by-turn (AEC) environment. Name its `parallel_env`, or a function "
            "that returns it wrapped in pettingzoo.utils.turn_based_aec_to_parallel."
        )
    if not getattr(env, "possible_agents", None):
        raise BadInput(
            f"{reference} gave a {type(env).__name__} with no possible_agents. `game` must name a "
            "callable that returns a PettingZoo parallel environment."
        )
    return env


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
