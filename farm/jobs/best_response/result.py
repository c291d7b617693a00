"""What each case's learners gained on the held-out games."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from farm.games.training import TrainingHistory
from farm.jobs.best_response.cases import Case, Repeat
from farm.jobs.job import RunResult
from farm.stats.paired import PairedDifference, paired_difference
from farm.store.folder import RunFolder
from farm.store.results import Activity

_SURELY = 0.999
_LEAST_TO_JUDGE = 20


@dataclass(frozen=True)
class Gain:
    before: np.ndarray
    after: np.ndarray
    """For each repeat, the mean reward for one agent and step."""
    per_step: PairedDifference
    per_game: PairedDifference
    """Of one agent's whole return."""
    moves_differ: bool

    @classmethod
    def of(cls, repeats: Sequence[np.ndarray], agents: int) -> "Gain":
        """Each repeat has a row of `SCORES` for each of its own games, so the pairs of all are pooled."""
        before, after = (np.array([_shares(*each[:, at : at + 2].T) for each in repeats]) for at in (0, 2))
        scores = np.concatenate(repeats)
        return cls(
            before.mean(axis=1),
            after.mean(axis=1),
            paired_difference(after.ravel(), before.ravel()),
            paired_difference(scores[:, 2] / agents, scores[:, 0] / agents),
            paired_difference(scores[:, 3], scores[:, 1]).significant,
        )


def still_rising(curves: Sequence[np.ndarray]) -> bool:
    """Whether the last quarter of training surely earned more than the quarter before."""
    mean = np.mean(curves, axis=0)
    if len(mean) < _LEAST_TO_JUDGE:
        return False
    quarter = len(mean) // 4
    rise = paired_difference(mean[-quarter:], mean[-2 * quarter : -quarter], _SURELY)
    return rise.significant and rise.difference > 0


def _shares(rewards: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """One value a game, with the mean and, to first order, the error of total reward over total moves."""
    if not moves.any():
        return np.full(len(moves), np.nan)
    return (rewards - rewards.sum() / moves.sum() * (moves - moves.mean())) / moves.mean()


@dataclass(frozen=True)
class CaseResult:
    case: Case
    gain: Gain | None
    """None until every repeat is scored."""
    curves: list[np.ndarray]
    """Each repeat's mean reward in training, update by update."""
    failure: str

    @classmethod
    def read(cls, run: RunFolder, repeats: Sequence[Repeat]) -> "CaseResult":
        case = repeats[0].case
        histories = [TrainingHistory.read(run, repeat.chain_name) for repeat in repeats]
        scores = [scored for repeat in repeats if (scored := repeat.scores(run)) is not None]
        failures = [repeat.failure(run, history) for repeat, history in zip(repeats, histories, strict=True)]
        return cls(
            case,
            Gain.of(scores, len(case.deviators)) if len(scores) == len(repeats) else None,
            [history.curves.get("reward", np.zeros(0)) for history in histories],
            next(filter(None, failures), ""),
        )

    def to_json(self) -> dict[str, Any]:
        case, gain = self.case, self.gain
        return {
            "rollout": case.rollout.name,
            "agent_type": case.agent_type,
            "checkpoint": case.tag,
            "deviator": "all" if case.rollout.deviators[case.agent_type] is None else case.deviators[0],
            "before": gain and gain.before.mean(),
            "after": gain and gain.after.mean(),
            "improvement": gain and gain.per_step.difference,
            "ci": gain and gain.per_step.ci,
            "improvements": gain and (gain.after - gain.before).tolist(),
            "per_game": gain and {"improvement": gain.per_game.difference, "ci": gain.per_game.ci},
        }

    def line(self) -> str:
        assert self.gain
        gain = self.gain
        figures = {"before": gain.before, "after": gain.after, "improvement": gain.after - gain.before}
        low, high = gain.per_step.ci or (math.nan, math.nan)
        parts = [f"{name} {each.mean():z.6g} (std {each.std():.3g})" for name, each in figures.items()]
        parts += [f"95% interval {low:z.6g} to {high:z.6g}", f"repeats {len(gain.before)}"]
        return f"checkpoint {self.case.tag}: {', '.join(parts)}, deviator {self.to_json()['deviator']}\n"


@dataclass(frozen=True)
class BestResponseResult(RunResult):
    path: Path
    cases: list[CaseResult]
    episodes: int
    warnings: list[str]
    activity: Activity

    @property
    def folder(self) -> Path:
        return self.path

    @property
    def clean(self) -> bool:
        return all(tested.gain for tested in self.cases)

    def to_json(self) -> dict[str, Any]:
        return {
            "run": str(self.path),
            "seconds": self.activity.seconds,
            "episodes": self.episodes,
            "results": [tested.to_json() for tested in self.cases],
        }

    def output_files(self) -> dict[Path, str]:
        files: dict[Path, str] = defaultdict(str)
        for tested in self.cases:
            if tested.gain:
                case = tested.case
                files[Path(case.rollout.path, f"br_{case.agent_type}_output.txt")] += tested.line()
        return files
