"""The simulator: many threads stepped together, and one as a Gymnasium environment."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from farm.domains.moderation import rules
from farm.domains.moderation.dataset import DEFAULT_FOLDER, Dataset, open_folder
from farm.domains.moderation.rules import LANGUAGES, language_list
from farm.files import expand_home

Observations = dict[str, np.ndarray]
_SLOT = np.zeros(1, np.int64)


def observation_space(width: int, languages: int) -> spaces.Dict:
    sizes = {"toxicity_score": 1, "user_history": 3, "server_heat": 2, "language_id": languages}
    parts: dict[str, spaces.Space] = {key: spaces.Box(0, 1, (size,)) for key, size in sizes.items()}
    return spaces.Dict({"message_embedding": spaces.Box(-1, 1, (width,)), **parts})


class ModerationArrayEnv:
    """An `ArrayEnv` in which an episode is a thread, and a reward is 1 for agreeing with the ladder."""

    def __init__(self, data: Dataset, languages: Sequence[str], num_slots: int) -> None:
        self.num_slots = num_slots
        self.observation_space = observation_space(data.width, len(languages))
        self.action_space: spaces.Discrete = spaces.Discrete(len(rules.ACTIONS))
        self._data = data
        self._one_hot = np.array([[a == b for b in languages] for a in data.contents.languages], np.float32)
        # For each slot and user: the policy's ledger, and the ladder's own.
        self._ledgers, self._ladders = np.zeros((2, num_slots * data.contents.most_users), np.int16)
        # For each slot: where it is in its thread, the message there, and the step before.
        self._message, self._last, self._users_seen = np.zeros((3, num_slots), np.int64)
        self._account, self._band, self._taken, self._advised = np.zeros((4, num_slots), np.int64)
        self._score, self._judged = np.zeros((2, num_slots))

    def reset(self, slots: np.ndarray, seeds: np.ndarray) -> Observations:
        return self.start(slots, np.array([self.draw(np.random.default_rng(seed)) for seed in seeds]))

    def draw(self, generator: np.random.Generator) -> int:
        return int(self._data.playable[generator.integers(len(self._data.playable))])

    def start(self, slots: np.ndarray, threads: np.ndarray) -> Observations:
        """As `reset`, on these threads, none of which is empty."""
        first, stop = self._data.spans(threads)
        self._last[slots] = stop - 1
        self._users_seen[slots] = 0
        self._taken[slots] = self._advised[slots] = rules.ALLOW
        self._judged[slots] = 0
        return self._show(slots, first)

    def step(
        self, slots: np.ndarray, actions: np.ndarray
    ) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray]:
        """A thread that ends shows its last message again."""
        accounts, messages = self._account[slots], self._message[slots]
        ladders = self._ladders[accounts]
        advised = rules.LADDER[ladders, self._band[slots]]
        self._ledgers[accounts] = rules.AFTER[self._ledgers[accounts], actions]
        self._ladders[accounts] = rules.AFTER[ladders, advised]
        self._taken[slots] = actions
        self._advised[slots] = advised
        self._judged[slots] = self._score[slots]
        going = messages < self._last[slots]
        rewards = (actions == advised).astype(np.float64)
        return self._show(slots, messages + going), rewards, ~going, np.zeros(len(slots), bool)

    def action_masks(self, slots: np.ndarray) -> np.ndarray:
        return rules.MASKS[self._ledgers[self._account[slots]], self._band[slots]]

    def ladder_actions(self, slots: np.ndarray) -> np.ndarray:
        """What the ladder did in the last step."""
        return self._advised[slots]

    def infos(self, slots: np.ndarray) -> dict[str, np.ndarray]:
        scores, actions = self._judged[slots], self._taken[slots]
        return {
            "false_positive": rules.false_positives(scores, actions),
            "false_negative": rules.false_negatives(scores, actions),
        }

    def _show(self, slots: np.ndarray, messages: np.ndarray) -> Observations:
        data = self._data
        rows, users = data.rows[messages], data.users[messages]
        scores = data.scores(rows)
        accounts = slots * data.contents.most_users + users
        # Users are numbered as they appear, so a ledger is cleared then, and not when its thread starts.
        is_new = users == self._users_seen[slots]
        self._users_seen[slots] += is_new
        fresh = accounts[is_new]
        self._ledgers[fresh] = self._ladders[fresh] = 0
        self._message[slots], self._account[slots] = messages, accounts
        self._score[slots], self._band[slots] = scores, rules.bands(scores)
        return {
            "language_id": self._one_hot.take(data.languages[messages], axis=0),
            "message_embedding": _cleaned(data.embeddings[rows]),
            "server_heat": np.zeros((len(slots), 2), np.float32),
            "toxicity_score": scores.clip(0, 1).astype(np.float32)[:, None],
            "user_history": rules.HISTORY.take(self._ledgers[accounts], axis=0),
        }


def _cleaned(embeddings: np.ndarray) -> np.ndarray:
    """It may change its argument."""
    if embeddings.dtype != np.float32:
        with np.errstate(over="ignore"):
            embeddings = embeddings.astype(np.float32)
    embeddings.clip(-1, 1, out=embeddings)
    if (missing := np.isnan(embeddings)).any():
        embeddings[missing] = 0
    return embeddings


class ModerationEnv(gym.Env):
    """An episode is a thread drawn at random, or the one at position `options["thread"]`."""

    def __init__(
        self, data: str | os.PathLike[str] = DEFAULT_FOLDER, languages: str | Sequence[str] = LANGUAGES
    ) -> None:
        self._data = open_folder(expand_home(str(data)))
        self._env = ModerationArrayEnv(self._data, language_list(languages), num_slots=1)
        self.observation_space, self.action_space = self._env.observation_space, self._env.action_space
        self._thread_id = ""
        if empty := len(self._data.ends) - len(self._data.playable):
            warnings.warn(f"Empty threads in {data} are skipped: {empty:,}.", stacklevel=1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        super().reset(seed=seed)
        thread = (options or {}).get("thread")
        if thread is None:
            thread = self._env.draw(self.np_random)
        elif thread not in self._data.playable:
            raise ValueError(f"There is no thread with messages at position {thread!r}.")
        threads = np.array([thread], np.int64)
        [self._thread_id] = self._data.ids(threads)
        return _only(self._env.start(_SLOT, threads)), {"thread_id": self._thread_id}

    def step(self, action: Any) -> tuple[Observations, float, bool, bool, dict[str, Any]]:
        actions = np.reshape(action, 1)
        if not self.action_space.contains(actions[0]):
            raise ValueError(f"The action must be a whole number from 0 to 4, not {action!r}.")
        observations, rewards, ended, _ = self._env.step(_SLOT, actions)
        info: dict[str, Any] = {key: bool(values[0]) for key, values in self._env.infos(_SLOT).items()}
        info["thread_id"] = self._thread_id
        return _only(observations), float(rewards[0]), bool(ended[0]), False, info

    def action_masks(self) -> np.ndarray:
        return self._env.action_masks(_SLOT)[0]


def _only(observations: Observations) -> Observations:
    return {key: part[0] for key, part in observations.items()}
