"""`farm eval`: each policy plays the same number of episodes, or enough for a precision."""

from collections.abc import Sequence
from typing import ClassVar, Self

from farm.inputs.user_code import shipped_files
from farm.jobs.episodes.job import EpisodeJob
from farm.jobs.session import Session
from farm.policies.sources import Policy
from farm.rollout.settings import Settings
from farm.work import FileRef


class Evaluation(EpisodeJob, frozen=True, kw_only=True):
    kind: ClassVar[str] = "eval"

    @classmethod
    def of(
        cls, policies: Sequence[Policy], settings: Settings, session: Session, kept: Sequence[FileRef] = ()
    ) -> Self:
        return cls(
            shipped=shipped_files(settings.ship),
            specs=session.planner.plan(policies, settings),
            episodes=settings.total,
            seed=settings.seed,
            precision=settings.precision,
            failed_return=settings.failed_return,
            kept=list(kept),
        )
