"""Plays a batch of games. Every random draw is a function of the game's seed, the step and the agent."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from farm.errors import BadInput
from farm.games.interface import MOST_STEPS, Game, Role, View
from farm.games.policy import MlpPolicy, Policy
from farm.games.spec import GameSpec, make_game
from farm.inputs.user_code import import_own_code
from farm.kernels.streams import normals, uniforms
from farm.policies.vec_normalize import load_statistics
from farm.work import FileRef, unwatched_heartbeat

EVERYONE = slice(None)


@dataclass(frozen=True, eq=False)
class Seat:
    """A policy and the agents that it plays. A later seat takes its agents from an earlier one."""

    policy: Policy
    agents: slice = field(default_factory=lambda: EVERYONE)
    learning: bool = False


@dataclass(eq=False)
class Trajectory:
    """A seat's part in the games, with an entry for each step."""

    rewards: list[np.ndarray] = field(default_factory=list)
    acting: list[np.ndarray] = field(default_factory=list)
    """These two are (games, agents). The rest have a row for each agent that acted, if the seat learns."""
    observations: list[np.ndarray] = field(default_factory=list)
    masks: list[np.ndarray | None] = field(default_factory=list)
    actions: list[np.ndarray] = field(default_factory=list)
    memory: list[torch.Tensor] = field(default_factory=list)
    """A recurrent policy's state, after the last step."""

    def totals(self) -> np.ndarray:
        """For each game: the seat's reward, and the number of moves that its agents made."""
        return np.stack([np.sum(self.rewards, axis=(0, 2)), np.sum(self.acting, axis=(0, 2))], axis=1)

    def mean_reward(self) -> float:
        """For one agent and step."""
        reward, moves = self.totals().sum(axis=0)
        return float(reward / moves) if moves else np.nan


@torch.no_grad()
def play(game: Game, seats: Sequence[Seat], seeds: np.ndarray, heartbeat: Any = None) -> list[Trajectory]:
    heartbeat = unwatched_heartbeat() if heartbeat is None else heartbeat
    trajectories = [Trajectory() for _ in seats]
    views = game.reset(seeds)
    for step in range(MOST_STEPS):
        heartbeat[0] += 1
        actions, draws = {}, {}
        for number, (name, role) in enumerate(game.roles.items()):
            shape, stream = views[name].acting.shape, 2 * (step * len(game.roles) + number)
            actions[name] = np.zeros((*shape, len(role.sizes) + len(role.low)), np.float32)
            draws[name] = (
                _draw(uniforms, seeds, stream, shape[1], len(role.sizes)),
                _draw(normals, seeds, stream + 1, shape[1], len(role.low)),
            )
        for seat, trajectory in zip(seats, trajectories, strict=True):
            name = seat.policy.role.name
            _act(seat, trajectory, views[name], draws[name], actions[name])
        views, rewards = game.step(actions)
        for seat, trajectory in zip(seats, trajectories, strict=True):
            trajectory.rewards.append(rewards[seat.policy.role.name][:, seat.agents])
        if not all(np.isfinite(each).all() for each in rewards.values()):
            raise FloatingPointError("The game gave a reward that is not a finite number.")
        if not any(view.acting.any() for view in views.values()):
            return trajectories
    raise RuntimeError(f"The game did not end in {MOST_STEPS:,} steps. Give it a limit in game_args.")


def _draw(stream: Any, seeds: np.ndarray, step: int, agents: int, each: int) -> np.ndarray:
    shape = len(seeds), agents, each
    return stream(seeds, step, agents * each).reshape(shape) if each else np.zeros(shape)


def _act(
    seat: Seat, trajectory: Trajectory, view: View, draws: tuple[np.ndarray, ...], actions: np.ndarray
) -> None:
    policy, acting = seat.policy, view.acting[:, seat.agents]
    trajectory.acting.append(acting)
    if not acting.any():
        return
    masks = None if view.masks is None else view.masks[:, seat.agents][acting]
    observations = policy.recall(view.observations[:, seat.agents][acting], masks, acting, trajectory.memory)
    legal = None if masks is None else policy.tensor(masks)
    outputs = policy(policy.tensor(observations), legal)
    distribution = (policy.distribution if seat.learning else policy.played)(outputs, legal)
    chosen = distribution.sample(*(each[:, seat.agents][acting] for each in draws))
    actions[:, seat.agents][acting] = policy.for_game(chosen)
    if seat.learning:
        trajectory.observations.append(observations)
        trajectory.masks.append(masks)
        trajectory.actions.append(chosen)


def load_policy(content: bytes, role: Role, shown: str, statistics: Path | None = None) -> Policy:
    """`shown` is the file's path as the user knows it. `statistics` is a zip's VecNormalize file."""
    if shown.endswith(".zip"):
        from farm.games.sb3 import Sb3Policy  # SB3 takes seconds to import.

        scalings = load_statistics(FileRef.of(statistics)).scalings if statistics else {}
        return Sb3Policy(content, role, shown, scalings)
    return MlpPolicy.load(content, role, shown)


def check_policies(spec: GameSpec, files: Sequence[tuple[str, Path]]) -> dict[str, FileRef]:
    """In the helper: refuses any that does not fit its type, and gives the user's code that they need."""
    game = make_game(spec)
    game.close()
    modules: set[str] = set()
    for name, path in files:
        try:
            content = path.read_bytes()
        except OSError as error:
            raise BadInput(f"Cannot read {path}: {error.strerror}. Check the file.") from error
        modules.update(load_policy(content, game.roles[name], str(path)).needs)
    return import_own_code(modules) if modules else {}
