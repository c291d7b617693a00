"""Which episodes of a run are recorded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from farm.envs.outcomes import FAILED
from farm.errors import BadInput
from farm.jobs.episodes.job import EpisodeJob
from farm.store.folder import RunFolder

MOST_EPISODES = 10_000_000
ROW = np.dtype([("spec", "<i4"), ("episode", "<i4"), ("return", "<f8"), ("length", "<i4"), ("status", "u1")])
"""What is kept of a chosen episode's stored row."""


@dataclass(frozen=True, kw_only=True)
class Choice:
    """Which episodes. Those of `worst`, `best` and `episodes` add up, and with none of them it is all."""

    worst: int | None = None
    best: int | None = None
    episodes: Sequence[int] = ()
    policy: str | None = None
    cell: int | None = None

    def __post_init__(self) -> None:
        for flag, amount in (("--worst", self.worst), ("--best", self.best)):
            if amount is not None and amount < 1:
                raise BadInput(f"{flag} must be 1 or more, not {amount:,}.")

    def of(self, job: EpisodeJob, run: RunFolder) -> tuple[np.ndarray, int]:
        """The stored rows that are chosen, and how many failed ones were passed over."""
        origins = job.origins()
        wanted = job.wanted(run)
        by_policy: dict[str, list[np.ndarray]] = {}
        ranked: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        failed = total = 0
        for index in job.places(self.policy, self.cell):
            rows, scores = _stored_rows(job, run, index, wanted[index])
            failed += int((rows["status"] == FAILED).sum())
            policy = origins[index][0]
            by_policy.setdefault(policy, []).append(self._named(rows))
            if (total := total + len(by_policy[policy][-1])) > MOST_EPISODES:
                raise BadInput(
                    f"A recording holds at most {MOST_EPISODES:,} episodes. Choose some with --worst."
                )
            if self.worst or self.best:
                ranked[policy] = self._extremes(*ranked.get(policy, (rows[:0], scores[:0])), rows, scores)
        parts = []
        for policy, named in by_policy.items():
            if policy in ranked:
                extremes = ranked[policy][0]
                parts += [extremes[: self.worst or 0], extremes[::-1][: self.best or 0]]
            parts += named
        chosen = np.concatenate(parts)
        if absent := set(self.episodes) - set(chosen["episode"].tolist()):
            raise BadInput(
                f"The run has no finished episode {min(absent)}. If it failed, `farm replay` shows how."
            )
        firsts = np.unique(chosen["spec"].astype(np.int64) << 32 | chosen["episode"], return_index=True)[1]
        return chosen[np.sort(firsts)], 0 if self.episodes else failed

    def _named(self, rows: np.ndarray) -> np.ndarray:
        finished = rows[rows["status"] != FAILED]
        if self.worst or self.best or self.episodes:
            return finished[
                np.isin(finished["episode"], [each for each in self.episodes if abs(each) < 2**31])
            ]
        return finished

    def _extremes(
        self, rows: np.ndarray, scores: np.ndarray, more_rows: np.ndarray, more_scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Worst first, without those in the middle."""
        usable = (more_rows["status"] != FAILED) & ~np.isnan(more_scores)
        rows = np.concatenate([rows, more_rows[usable]])
        scores = np.concatenate([scores, more_scores[usable]])
        order = np.argsort(scores, kind="stable")
        low, high = self.worst or 0, self.best or 0
        if low + high < len(order):
            order = np.delete(order, slice(low, len(order) - high))
        return rows[order], scores[order]


def _stored_rows(
    job: EpisodeJob, run: RunFolder, index: int, wanted: Sequence[range]
) -> tuple[np.ndarray, np.ndarray]:
    """With their scores, of which higher is better."""
    stored = job.read(run, index, wanted)
    columns = [
        np.full(len(stored.numbers), index),
        stored.numbers,
        stored.returns,
        stored.lengths,
        stored.status,
    ]
    return np.asarray(np.rec.fromarrays(columns, ROW), ROW), job.score.oriented(stored.values)
