"""The worker's side of `farm selfplay`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from farm.games.play import Seat, play
from farm.games.policy import MlpPolicy
from farm.games.ppo import Learner
from farm.games.trainer import GameRunner, Trainer, run_segment
from farm.jobs.selfplay.job import SelfPlaySetup
from farm.seeds import episode_seeds
from farm.work import Batch, Columns, read_payload


class SelfPlayRunner(GameRunner):
    def __init__(self, payload: bytes, files: Mapping[str, Path]) -> None:
        self.setup = read_payload(payload, SelfPlaySetup)
        super().__init__(self.setup.game)

    def compute(self, batch: Batch) -> Columns:
        return run_segment(batch, lambda state: _Everyone(self, state))


class _Everyone(Trainer):
    def __init__(self, runner: SelfPlayRunner, state: bytes) -> None:
        self._game: Any = runner.game
        self._setup = runner.setup
        roles = runner.game.roles.values()
        states = msgspec.msgpack.decode(state) if state else [b""] * len(roles)
        seeds = episode_seeds(self._setup.seed, 0, len(roles)).tolist()
        self._learners = [
            Learner(MlpPolicy(role, seed).to(runner.device), self._setup.training, own)
            for role, seed, own in zip(roles, seeds, states, strict=True)
        ]

    def update(self, number: int, heartbeat: Any) -> dict[str, float]:
        setup = self._setup
        shares = [1.0] * len(self._learners)
        if setup.stages:
            shares = setup.stages.shares(number)
            self._game.limit(*shares)
        seats = [
            Seat(each.policy, learning=share > 0) for each, share in zip(self._learners, shares, strict=True)
        ]
        games = setup.training.batch_size
        trajectories = play(
            self._game, seats, episode_seeds(setup.seed, number * games, (number + 1) * games), heartbeat
        )
        point = {}
        for learner, trajectory in zip(self._learners, trajectories, strict=True):
            learner.update(trajectory)
            point[f"{learner.policy.role.name}_reward"] = trajectory.mean_reward()
        return point | self._game.indicators()

    def state(self) -> bytes:
        return msgspec.msgpack.encode([learner.state() for learner in self._learners])

    def saved(self) -> list[bytes]:
        return [learner.policy.saved() for learner in self._learners]
