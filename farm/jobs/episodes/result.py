"""What an evaluation found."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from farm.envs.outcomes import SUMMED, TRUNCATED
from farm.envs.spec import DEFAULT_MAX_STEPS, EnvInfo
from farm.errors import BadInput, did_you_mean
from farm.jobs.episodes.plan import merge_alike
from farm.jobs.episodes.rows import Episodes
from farm.report.document import Reported
from farm.report.numbers import count, number
from farm.rollout.spec import RolloutSpec
from farm.stats.distributions import t_critical
from farm.stats.summary import Summary, summarize
from farm.store.results import Activity


class Scores:
    """The figures of one policy. An undefined one is NaN."""

    @property
    def _only(self) -> "PolicyResult":
        raise NotImplementedError

    @property
    def mean(self) -> float:
        return self._only.summary.mean

    @property
    def std(self) -> float:
        return self._only.summary.std

    @property
    def median(self) -> float:
        return self._only.summary.median

    @property
    def ci(self) -> tuple[float, float]:
        """The 95% interval of the mean."""
        return self._only.summary.ci or (np.nan, np.nan)

    @property
    def returns(self) -> np.ndarray:
        """In episode order. NaN for a failed episode, unless `failed_return` scores it."""
        return self._only.rows.returns

    @property
    def lengths(self) -> np.ndarray:
        return self._only.rows.lengths

    @property
    def seeds(self) -> np.ndarray:
        return self._only.rows.seeds()

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        return self._only.rows.metrics

    @property
    def episodes(self) -> int:
        """How many finished."""
        return len(self.returns) - self.failed

    @property
    def failed(self) -> int:
        return len(self._only.rows.failures)


class PolicyResult(Scores):
    def __init__(self, spec: RolloutSpec, rows: Episodes, precision: float | None = None) -> None:
        self.spec = spec
        self.rows = rows
        self._precision = precision
        self.policy = spec.name
        self.steps = int(rows.lengths.sum())

    @property
    def _only(self) -> "PolicyResult":
        return self

    @cached_property
    def summary(self) -> Summary:
        return summarize(self.rows.scores(), counted=self.rows.counted(self.returns))

    @property
    def unscored(self) -> int:
        return len(self.returns) - self.summary.count

    @property
    def finished(self) -> bool:
        return len(self.returns) == self.rows.wanted

    @cached_property
    def metric_figures(self) -> dict[str, dict[str, Any]]:
        return {
            key: _metric_figures(values[~np.isnan(values)], self.rows.counted(values))
            for key, values in self.metrics.items()
        }

    @cached_property
    def slices(self) -> dict[str, dict[str, Summary]]:
        """For each key, the scores of each value. Episodes that gave none are under the empty text."""
        return {key: _by_label(labels, self.rows) for key, labels in self.rows.slices.items()}

    @cached_property
    def warnings(self) -> list[str]:
        return [*self.spec.warnings, *self.doubts()]

    def to_json(self) -> dict[str, Any]:
        spec, summary = self.spec, self.summary
        return {
            "policy": self.policy,
            "env": spec.env.id,
            "engine": spec.backend.engine,
            "path": spec.policy.runtime,
            "mode": spec.mode,
            "approximate": spec.policy.approximate,
            "training_steps": spec.policy.training_steps,
            "episodes": self.episodes,
            "failed": self.failed,
            "steps": self.steps,
            "mean": summary.mean,
            "std": summary.std,
            "median": summary.median,
            "ci": list(self.ci),
            "iqm": summary.iqm,
            "min": summary.minimum,
            "max": summary.maximum,
            "quantiles": {str(share): value for share, value in summary.quantiles.items()},
            "metrics": self.metric_figures,
            "by": {
                key: {label: _slice_figures(each) for label, each in groups.items()}
                for key, groups in self.slices.items()
            },
            **(self.rows.games.to_json(self.returns) if self.rows.games else {}),
            "warnings": self.warnings,
        }

    def __repr__(self) -> str:
        low, high = map(number, self.ci)
        return (
            f"<{self.policy}: mean {number(self.mean)} ({low} to {high}), {count(self.episodes, 'episode')}>"
        )

    def doubts(self, *, of_interval: bool = True, of_score: bool = True) -> Iterator[str]:
        spec, name = self.spec, self.policy
        if not self.finished:
            yield (
                f"{name} has {len(self.returns):,} of its {count(self.rows.wanted, 'episode')}. "
                "`farm resume` runs the rest."
            )
        if self.unscored:
            yield (
                f"{count(self.unscored, 'episode')} of {name} failed and are in no statistic, "
                "which may flatter it. --failed-return gives them a score."
            )
        if self.rows.games:
            yield from self.rows.games.warnings(self.returns)
        if not self.episodes:
            return
        if of_interval and self.summary.caveat:
            yield f"{name}: {self.summary.caveat}"
        if self._precision and self.finished and not (self.ci[1] - self.ci[0]) / 2 <= self._precision:
            yield (
                f"{name} reached the limit of episodes before its precision. "
                "Raise it with `farm resume --add`."
            )
        if (
            of_score
            and not spec.runtime.ignores_observations
            and (doubt := _warning_about_score(name, self.summary, spec.info))
        ):
            yield doubt
        yield from self._warnings_about_rows()

    def _warnings_about_rows(self) -> Iterator[str]:
        spec = self.spec
        if spec.max_steps == DEFAULT_MAX_STEPS and not spec.info.time_limit:
            cut = int(((self.rows.status == TRUNCATED) & (self.lengths >= DEFAULT_MAX_STEPS)).sum())
            if cut:
                yield (
                    f"{count(cut, 'episode')} of {self.policy} did not end within "
                    f"{DEFAULT_MAX_STEPS:,} steps and were cut there. Set another limit with --max-steps."
                )
        for key, figures in self.metric_figures.items():
            if not figures["episodes"]:
                yield _warning_about_key("--metric", key, spec)
            elif figures["episodes"] < self.episodes:
                yield (
                    f"Only {figures['episodes']:,} of {count(self.episodes, 'episode')} of {self.policy} "
                    f"gave {key}. Its figures are of those alone."
                )
            elif self.failed and not self.unscored:
                yield f"Failed episodes of {self.policy} have no {key}, so its figures leave them out."
        for key, labels in self.rows.slices.items():
            if not any(labels):
                yield _warning_about_key("--by", key, spec)
            elif self.failed:
                yield f"Failed episodes of {self.policy} have no {key}, so its groups leave them out."


class EvaluationResult(Scores, Reported):
    """With one policy, its figures are this object's own. With several, index it by name or position."""

    def __init__(self, run: Path, results: Sequence[PolicyResult], seed: int, activity: Activity) -> None:
        self.run = run
        self.results = list(results)
        self.seed = seed
        self.seconds = activity.seconds
        self.steps = sum(result.steps for result in results)
        self.cautions = activity.cautions

    @property
    def _only(self) -> PolicyResult:
        if len(self.results) != 1:
            raise BadInput(
                f"This run has {len(self.results)} policies. Pick one, as in result[0] or result[NAME]."
            )
        return self.results[0]

    def __getitem__(self, policy: int | str) -> PolicyResult:
        if isinstance(policy, int):
            return self.results[policy]
        named = {result.policy: result for result in self.results}
        if policy not in named:
            raise KeyError(f"This run has no policy {policy!r}.{did_you_mean(policy, named)}")
        return named[policy]

    def __len__(self) -> int:
        return len(self.results)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.results))

    @property
    def warnings(self) -> list[str]:
        alike = merge_alike((each.policy, text) for each in self.results for text in each.warnings)
        return list(dict.fromkeys([*self.cautions, *alike]))

    @property
    def clean(self) -> bool:
        return all(result.finished and not result.failed for result in self.results)

    def to_json(self) -> dict[str, Any]:
        return {
            "run": str(self.run),
            "seconds": self.seconds,
            "steps": self.steps,
            "steps_per_second": self.steps / self.seconds if self.seconds else None,
            "results": [result.to_json() for result in self.results],
            "warnings": self.warnings,
        }


def _metric_figures(values: np.ndarray, counted: int | None) -> dict[str, Any]:
    summary = summarize(values, rate=True, counted=counted)
    return {
        "episodes": len(values),
        "mean": summary.mean,
        "sum": float(values.sum()) if len(values) else None,
        "std": summary.std,
        "median": summary.median,
        "min": summary.minimum,
        "max": summary.maximum,
        "ci": list(summary.ci or (None, None)),
    }


def _slice_figures(summary: Summary) -> dict[str, Any]:
    ci = list(summary.ci or (None, None))
    return {"episodes": summary.count, "mean": summary.mean, "median": summary.median, "ci": ci}


def _by_label(labels: list[str], episodes: Episodes) -> dict[str, Summary]:
    returns = episodes.returns
    rows = defaultdict(list)
    for row in np.flatnonzero(~np.isnan(returns)).tolist():
        rows[labels[row]].append(row)
    return {
        label: summarize(returns[rows[label]], counted=episodes.counted(returns, rows[label]))
        for label in sorted(rows, key=_natural)
    }


def _natural(label: str) -> tuple[float, str]:
    """Numbers in order of size, then other labels."""
    try:
        value = float(label)
    except ValueError:
        value = np.nan
    return np.inf if np.isnan(value) else value, label


def _warning_about_key(flag: str, key: str, spec: RolloutSpec) -> str:
    """For a key that no episode gave."""
    known = spec.info.info_keys
    hint = did_you_mean(key.removeprefix(SUMMED), known) or (
        f" It has: {', '.join(known[:20])}." if known else ""
    )
    return f"{flag} {key}: no episode of {spec.env.id} had that key in its info.{hint}"


def _warning_about_score(name: str, summary: Summary, info: EnvInfo) -> str | None:
    """An untrained or wrongly loaded policy gives a plausible number, which only a baseline exposes."""
    baseline = np.array(info.random_returns)
    if summary.count < 2 or len(baseline) < 3:
        return None
    error = math.sqrt(summary.std**2 / summary.count + baseline.var(ddof=1) / len(baseline))
    margin = t_critical(0.95, min(summary.count, len(baseline)) - 1) * error
    lead = summary.mean - baseline.mean()
    if lead > margin:
        return None
    verdict = "is worse than" if lead < -margin else "cannot be told from"
    return (
        f"The score of {name} {verdict} that of random actions (about {number(baseline.mean())} over "
        f"{len(baseline)} episodes). Check that it is trained, and that the environment, wrappers and "
        "normalisation are those of its training."
    )
