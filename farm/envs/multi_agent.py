"""PettingZoo games, parallel and turn-based, behind one interface."""

import copy
import functools
import hashlib
import importlib.util
import itertools
import logging
import pickle
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from farm.envs.spec import MASK, AgentInfo, MultiAgentInfo
from farm.errors import BadInput, did_you_mean, import_extra
from farm.process.cleanup import close_at_exit
from farm.seeds import SEED_COUNT
from farm.spaces import Space

_STOCK_ID = re.compile(r"(pettingzoo\.)?((atari|butterfly|classic|sisl)[/.][\w-]+|[a-z0-9_]+_v\d+)")
_CHECKING_WRAPPERS = (
    "pettingzoo.utils.wrappers.order_enforcing.OrderEnforcingWrapper",
    "pettingzoo.utils.wrappers.assert_out_of_bounds.AssertOutOfBoundsWrapper",
    "pettingzoo.utils.wrappers.terminate_illegal.TerminateIllegalWrapper",
)
"""They keep none of a game's state, and do not change `last`."""
_MOST_PROBE_GAMES, _MOST_PROBE_STEPS = 48, 600
_PROBE_LENGTH, _PROBE_SEEDS = 100, 4

# PettingZoo logs two lines for each illegal move. farm counts them, and reports the totals.
logging.getLogger("pettingzoo.utils.env_logger").addFilter(
    lambda record: "Illegal move" not in str(record.msg)
)


class GameInstance:
    """One environment, as a series of steps. At each, one agent or several move."""

    turn_based: bool

    def __init__(self, env: Any) -> None:
        self.env = env
        self.close = close_at_exit(env.close)
        self.agents: list[Any] = list(env.possible_agents)
        self.waiting: dict[Any, tuple[Any, Any]] = {}
        """The observation and info of each agent that must move now. The game is over when there is none."""
        self.told: list[tuple[Any, Any, Any]] = []
        """Each agent, reward and info that the last reset or step reported."""
        self.truncated = False
        """Whether the last step cut an agent's game short."""

    def reset(self, seed: int) -> None:
        raise NotImplementedError

    def step(self, actions: Mapping[Any, Any]) -> None:
        """Takes an action for each waiting agent."""
        raise NotImplementedError

    def untold_rewards(self) -> Mapping[Any, Any]:
        """What agents have earned and would hear of on their next turn, for a game that is cut short."""
        return {}


class _Parallel(GameInstance):
    turn_based = False

    def reset(self, seed: int) -> None:
        observations, infos = self.env.reset(seed=seed)
        infos = infos or {}
        self.waiting = {agent: (observations[agent], infos.get(agent)) for agent in self.env.agents}
        self.told = [(agent, 0.0, infos.get(agent)) for agent in self.waiting]

    def step(self, actions: Mapping[Any, Any]) -> None:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        infos = infos or {}
        self.told = [(agent, reward, infos.get(agent)) for agent, reward in rewards.items()]
        # Some environments mark an agent as done and leave it in `agents`.
        self.waiting = {
            agent: (observations[agent], infos.get(agent))
            for agent in self.env.agents
            if not (terminated.get(agent) or truncated.get(agent))
        }
        if not self.waiting:
            self.truncated = any(cut and not terminated.get(agent) for agent, cut in truncated.items())


class _TurnBased(GameInstance):
    """An agent hears of its rewards from `last`, on its next turn, and at the latest when it leaves."""

    turn_based = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        # Reading an attribute through these wrappers takes a quarter of a board game's time.
        self._inner = env
        while f"{type(self._inner).__module__}.{type(self._inner).__name__}" in _CHECKING_WRAPPERS:
            self._inner = self._inner.env

    def reset(self, seed: int) -> None:
        self.env.reset(seed=seed)
        self._find_next_mover()

    def step(self, actions: Mapping[Any, Any]) -> None:
        (action,) = actions.values()
        self.env.step(action)
        self._find_next_mover()

    def untold_rewards(self) -> Mapping[Any, Any]:
        rewards = self.env._cumulative_rewards
        return {agent: rewards[agent] for agent in self.env.agents if agent not in self.waiting}

    def _find_next_mover(self) -> None:
        env, inner = self.env, self._inner
        self.told = []
        self.waiting = {}
        self.truncated = False
        while inner.agents:
            agent = inner.agent_selection
            observation, reward, terminated, truncated, info = self._last(agent)
            self.told.append((agent, reward, info))
            if not (terminated or truncated):
                self.waiting = {agent: (observation, info)}
                return
            if len(self.told) > 2 * len(self.agents):
                raise RuntimeError(f"{agent} is done, and step(None) does not remove it from `agents`")
            self.truncated |= not terminated
            env.step(None)

    def _last(self, agent: Any) -> tuple[Any, Any, bool, bool, Any]:
        inner = self._inner
        if inner is self.env:
            return inner.last()
        observation = self.env.observe(agent)
        reward = inner._cumulative_rewards[agent]
        return observation, reward, inner.terminations[agent], inner.truncations[agent], inner.infos[agent]


def is_game(env: Any) -> bool:
    pettingzoo = sys.modules.get("pettingzoo")
    return pettingzoo is not None and isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv)


def open_game(env: Any, name: str) -> GameInstance:
    if not getattr(env, "possible_agents", None):
        raise BadInput(
            f"{name} gave a {type(env).__name__} with no possible_agents. It must return a PettingZoo "
            "environment that lists there every agent that can take part."
        )
    return _TurnBased(env) if hasattr(env, "agent_iter") else _Parallel(env)


def stock_game(text: str) -> Callable[..., Any] | None:
    """What makes the game that PettingZoo registers under an id such as `classic/connect_four_v3`."""
    loaded = sys.modules.get("pettingzoo")
    registered = [*getattr(loaded, "aec_registry", ()), *getattr(loaded, "parallel_registry", ())]
    wanted = re.sub(r"_(?=v\d+$)", "-", text.removeprefix("pettingzoo.").replace(".", "/"))
    if text in gym.registry or not (wanted in registered or _STOCK_ID.fullmatch(text)):
        return None
    pettingzoo = import_extra("pettingzoo", "pettingzoo")
    if not importlib.util.find_spec("pettingzoo.env_registry"):
        raise BadInput(f"This PettingZoo has no registry in which to find {text}. Give module:callable.")
    for kind, registry in (("parallel", pettingzoo.parallel_registry), ("aec", pettingzoo.aec_registry)):
        for game_id in registry:
            if wanted in (game_id, game_id.partition("/")[2]):
                return functools.partial(pettingzoo.make, kind, game_id)
    hint = did_you_mean(wanted, pettingzoo.aec_registry)
    raise BadInput(f"PettingZoo has no game {text!r}.{hint} If it is your own, give module:callable.")


def legal_moves(observation: Any, info: Any) -> np.ndarray | None:
    """An agent's action mask, flat, from its observation or its info."""
    if isinstance(observation, dict) and MASK in observation:
        mask = observation[MASK]
    else:
        mask = info.get(MASK) if info else None
    if isinstance(mask, tuple):
        return np.concatenate(mask, axis=None)
    return None if mask is None else np.asarray(mask).ravel()


class RandomMoves:
    """Legal moves that depend on nothing but a seed and the game's state."""

    def __init__(self, game: GameInstance) -> None:
        # Copies, since seeding a space that the environment shares would change the game.
        self._spaces = {agent: copy.deepcopy(game.env.action_space(agent)) for agent in game.agents}

    def draw(self, game: GameInstance, seed: int, step: int) -> dict[Any, Any]:
        """One for each waiting agent."""
        moves = {}
        for number, (agent, space) in enumerate(self._spaces.items()):
            if agent in game.waiting:
                space.seed(seed + SEED_COUNT * (1 + number + step * len(self._spaces)))
                moves[agent] = _sample(space, legal_moves(*game.waiting[agent]))
        return moves


def _sample(space: Any, legal: np.ndarray | None) -> Any:
    mask = None if legal is None or not legal.any() else legal.astype(bool).astype(np.int8)
    if isinstance(space, gym.spaces.Discrete):
        return int(space.sample(mask))
    if mask is not None and isinstance(space, gym.spaces.MultiDiscrete) and space.nvec.ndim == 1:
        return space.sample(tuple(np.split(mask, space.nvec.cumsum()[:-1])))
    return space.sample()


class RandomPlay(gym.Env):
    """A game as one agent's environment, on which the checks of any environment can run.

    An action seeds the moves of whoever is waiting, and an observation is a digest of all that they get.
    """

    observation_space = gym.spaces.Box(0, 255, (16,), np.uint8)
    action_space = gym.spaces.Box(0, SEED_COUNT - 1, (), np.int64)

    def __init__(self, game: GameInstance) -> None:
        self.game = game
        self._moves = RandomMoves(game)
        self._masked: set[Any] = set()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self.game.reset(seed or 0)
        return self._digest(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.game.step(self._moves.draw(self.game, int(action), 0))
        infos = {key: value for *_, info in self.game.told for key, value in (info or {}).items()}
        return self._digest(), 0.0, not self.game.waiting, False, infos

    def close(self) -> None:
        self.game.close()

    def describe(self) -> MultiAgentInfo:
        try:
            has_chance = self._has_chance()
        except Exception:  # Random moves may break a game that the policies' would not. The run will tell.
            has_chance = True
        agents = {}
        for agent in self.game.agents:
            observations = Space.of(self.game.env.observation_space(agent))
            actions = Space.of(self.game.env.action_space(agent))
            has_masks = bool(self._masked or MASK in observations.parts) and bool(actions.sizes)
            agents[str(agent)] = AgentInfo(observations, actions, has_masks)
        return MultiAgentInfo(agents, self.game.turn_based, has_chance)

    def _has_chance(self) -> bool:
        """Whether the same moves ever give different games, on different seeds."""
        steps = 0
        for first in range(0, _MOST_PROBE_GAMES, _PROBE_SEEDS):
            games = [self._play(seed, first) for seed in range(first, first + _PROBE_SEEDS)]
            if any(game != games[0] for game in games):
                return True
            steps += sum(map(len, games))
            if steps > _MOST_PROBE_STEPS:
                break
        return False

    def _play(self, seed: int, moves: int) -> list[bytes]:
        digests = [self.reset(seed=seed)[0].tobytes()]
        for step in itertools.takewhile(lambda _: self.game.waiting, range(_PROBE_LENGTH)):
            digests.append(self.step(moves * _PROBE_LENGTH + step)[0].tobytes())
        return digests

    def _digest(self) -> np.ndarray:
        game = self.game
        self._masked.update(agent for agent, seen in game.waiting.items() if legal_moves(*seen) is not None)
        shown = {str(agent): observation for agent, (observation, _) in game.waiting.items()}
        shown["rewards"] = sorted((str(agent), float(reward)) for agent, reward, _ in game.told)
        digest = hashlib.blake2b(digest_size=16)
        _feed(digest, shown)
        return np.frombuffer(digest.digest(), np.uint8)


def _feed(digest: Any, value: Any) -> None:
    """By value: a pickle of the whole would also tell which parts are the same object."""
    if isinstance(value, dict):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        for part in value:
            _feed(digest, part)
    else:
        digest.update(value.tobytes() if isinstance(value, np.ndarray) else pickle.dumps(value))
