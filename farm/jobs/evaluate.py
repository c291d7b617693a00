"""`farm eval`: each policy plays the same number of episodes, or enough for a precision."""

from collections.abc import Sequence
from typing import ClassVar, Self

from farm.jobs.episodes.checkpoints import labelled
from farm.jobs.episodes.job import EpisodeJob
from farm.jobs.session import Session
from farm.policies.sources import Policy
from farm.rollout.settings import Settings


class Evaluation(EpisodeJob, frozen=True, kw_only=True):
    kind: ClassVar[str] = "eval"

    @classmethod
    def of(cls, policies: Sequence[Policy], settings: Settings, session: Session) -> Self:
        fields = cls.fields_from(settings)
        planned = session.planner.plan(policies or [path for _, path in settings.labels], settings)
        specs, labels = labelled(planned, settings.labels)
        return cls(specs=specs, labels=labels, **fields)
