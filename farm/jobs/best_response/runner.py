"""The worker's side of `farm best-response`. A unit is a training segment, or a block of held-out games."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from farm.games.play import EVERYONE, Seat, Trajectory, load_policy, play
from farm.games.policy import Policy
from farm.games.ppo import Learner
from farm.games.trainer import GameRunner, Trainer, run_segment
from farm.games.training import blobs
from farm.jobs.best_response.cases import CheckpointSetup, Trial, statistics_key
from farm.work import Batch, Columns, read_payload

_SCORED_AT_ONCE = 32


class BestResponseRunner(GameRunner):
    def __init__(self, payload: bytes, files: Mapping[str, Path]) -> None:
        self.setup = read_payload(payload, CheckpointSetup)
        super().__init__(self.setup.game)
        self._files = {name: files[name].read_bytes() for name in self.game.roles}
        self._statistics = {name: files.get(statistics_key(name)) for name in self.game.roles}
        self._frozen = {name: self.load(name) for name in self.game.roles}

    def load(self, agent_type: str) -> Policy:
        role, shown = self.game.roles[agent_type], self.setup.policies[agent_type]
        return load_policy(self._files[agent_type], role, shown, self._statistics[agent_type]).to(self.device)

    def compute(self, batch: Batch) -> Columns:
        trial = Trial(next(iter(self.game.roles)), None, 0)  # For the canary.
        if batch.inputs:
            trial = msgspec.msgpack.decode(blobs(batch.inputs, "trial")[0], type=Trial)
        if "games" in batch.inputs:
            return {"scores": [self._score(trial, batch).astype("<f8").tobytes()]}
        return run_segment(batch, lambda state: _Deviation(self, trial, state))

    def play(
        self, trial: Trial, policy: Policy, seeds: np.ndarray, heartbeat: Any, learning: bool = False
    ) -> Trajectory:
        agents = EVERYONE if trial.deviator is None else slice(trial.deviator, trial.deviator + 1)
        others = [
            Seat(frozen)
            for name, frozen in self._frozen.items()
            if name != trial.agent_type or agents != EVERYONE
        ]
        return play(self.game, [*others, Seat(policy, agents, learning)], seeds, heartbeat)[-1]

    def _score(self, trial: Trial, batch: Batch) -> np.ndarray:
        seeds = trial.held_out_seeds(*np.asarray(batch.inputs["games"])[0].tolist())
        learner = _Deviation(self, trial, blobs(batch.inputs, "state")[0]).learner
        parts = np.split(seeds, range(_SCORED_AT_ONCE, len(seeds), _SCORED_AT_ONCE))
        return np.hstack(
            [
                np.concatenate([self.play(trial, policy, part, batch.heartbeat).totals() for part in parts])
                for policy in (self._frozen[trial.agent_type], learner.policy)
            ]
        )


class _Deviation(Trainer):
    def __init__(self, runner: BestResponseRunner, trial: Trial, state: bytes) -> None:
        self._runner, self._trial = runner, trial
        self.learner = Learner(runner.load(trial.agent_type), runner.setup.training, state)

    def update(self, number: int, heartbeat: Any) -> dict[str, float]:
        seeds = self._trial.training_seeds(number, self._runner.setup.training.batch_size)

        def games() -> Trajectory:
            return self._runner.play(self._trial, self.learner.policy, seeds, heartbeat, learning=True)

        if number == 0:
            self.learner.soften(games())
        self.learner.update(trajectory := games())
        return {"reward": trajectory.mean_reward()}

    def state(self) -> bytes:
        return self.learner.state()

    def saved(self) -> list[bytes]:
        return [self.learner.policy.saved()]
