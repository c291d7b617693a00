"""The analysis job. Its only work for the farm is an evaluation of random actions on each environment."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec

from farm.inputs.user_code import shipped_files
from farm.jobs.analyze.baselines import Baseline, given_baselines, name_environments, plan_baseline
from farm.jobs.analyze.logs import find_trials
from farm.jobs.analyze.report import save_outputs
from farm.jobs.analyze.result import AnalysisResult
from farm.jobs.analyze.trials import Mode, Trial
from farm.jobs.engine import Engine
from farm.jobs.episodes.job import EpisodeJob
from farm.jobs.episodes.result import PolicyResult
from farm.jobs.episodes.score import Score
from farm.jobs.job import Export, Plan
from farm.jobs.session import Session
from farm.report.numbers import count, estimate
from farm.rollout.settings import Settings
from farm.rollout.spec import RolloutSpec
from farm.store.folder import RunFolder

_EPISODES = 100
_FUSED_EPISODES = 10_000


class Analysis(EpisodeJob, frozen=True, kw_only=True):
    """With `episodes` at 0, each environment gets as many as suit its speed."""

    kind: ClassVar[str] = "analyze"
    size: ClassVar[str | None] = None

    trials: list[Trial]
    baselines: dict[str, Baseline]
    cautions: list[str] = []
    archive: bool = False

    @classmethod
    def of_logs(
        cls,
        paths: Sequence[Path],
        settings: Settings,
        session: Session,
        *,
        mode: Mode | None,
        envs: Sequence[str],
        given: Sequence[str],
        archive: bool,
    ) -> Self:
        score = Score.of(settings)
        found, warnings = find_trials(paths, mode, score.key, settings.labels)
        trials, measured_on = name_environments(found, envs)
        baselines = given_baselines(given, trials)
        specs: list[RolloutSpec] = []
        for env in (trial.env for trial in trials):
            if not score.is_return:
                baselines.setdefault(str(env), Baseline(origin="0, unless --baseline gives another"))
            elif str(env) not in baselines:
                baselines[str(env)] = plan_baseline(env, measured_on.get(env.id), settings, session, specs)
        return cls(
            specs=specs,
            episodes=settings.episodes or 0,
            seed=settings.seed,
            shipped=shipped_files(settings.ship),
            score=score,
            trials=trials,
            baselines=baselines,
            cautions=warnings,
            archive=archive,
        )

    def wanted(self, run: RunFolder) -> list[list[range]]:
        return [[range(self._episodes(spec))] for spec in self.specs]

    def _episodes(self, spec: RolloutSpec) -> int:
        return self.episodes or (_FUSED_EPISODES if spec.fused else _EPISODES)

    def policy_facts(self) -> dict[str, dict[str, Any]]:
        return {}

    def plan(self) -> Plan:
        sessions = count(sum(len(trial.sessions) for trial in self.trials), "session")
        facts = [("Logs", f"{count(len(self.trials), 'trial')} of {sessions}")]
        if self.score != Score():
            facts.append(("Score", self.score.describe()))
        if envs := ", ".join(f"{s.env.id} ({count(self._episodes(s), 'episode')})" for s in self.specs):
            facts.append(("Baselines", f"random actions on {envs}, seed {self.seed}"))
        return Plan(facts)

    def drive(self, engine: Engine) -> None:
        super().drive(engine)
        engine.commit()
        save_outputs(self.result(engine.run), self, engine.run)

    def result(self, run: RunFolder) -> AnalysisResult:
        measured = self.evaluated(run)
        baselines = {
            env: baseline if baseline.subject is None else _measured(env, measured[baseline.subject])
            for env, baseline in self.baselines.items()
        }
        return AnalysisResult(
            run.path, self.trials, baselines, self.cautions, measured.clean, self.archive, self.score
        )

    def export(self, run: RunFolder) -> Export:
        return self.result(run).export()


def _measured(env: str, result: PolicyResult) -> Baseline:
    if not result.summary.count:
        return Baseline(caution=f"No episode of random actions on {env} has finished, so its baseline is 0.")
    episodes = count(result.summary.count, "episode")
    origin = f"random actions on {result.spec.env.id} over {episodes}"
    baseline = Baseline(result.mean, f"{estimate(result.mean, *result.ci)}: {origin}")
    if result.finished and not result.failed:
        return baseline
    caution = f"The baseline of {env} rests on {episodes} of {result.rows.wanted:,}: the rest did not finish."
    return msgspec.structs.replace(baseline, caution=caution)
