"""What an evaluation found."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from farm.envs.outcomes import FAILED, TRUNCATED
from farm.envs.spec import DEFAULT_MAX_STEPS, EnvInfo
from farm.errors import BadInput, did_you_mean
from farm.inputs.experiments import Origin
from farm.jobs.episodes.checkpoints import was_chosen_here
from farm.jobs.episodes.groups import Groups, bin_edges
from farm.jobs.episodes.plan import merge_alike
from farm.jobs.episodes.rows import Episodes
from farm.jobs.episodes.score import Score, missing_key
from farm.jobs.job import RunResult
from farm.report.numbers import count, number
from farm.rollout.provenance import describe_compilation
from farm.rollout.spec import RolloutSpec
from farm.stats.distributions import t_critical
from farm.stats.repeats import is_exhausted
from farm.stats.summary import Summary, summarize
from farm.store.results import Activity

CHOSEN_ADVICE = "so its score is optimistic. Give another --seed, or use `farm compare --pick best`."


class Scores:
    """The figures of one policy's score: its return, unless `--score` says otherwise. NaN if undefined."""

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
        """The 95% confidence interval of the mean."""
        return self._only.summary.ci or (np.nan, np.nan)

    @property
    def scores(self) -> np.ndarray:
        """In episode order. NaN for an episode that has none."""
        return self._only.rows.values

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
    """One policy's episodes, and the figures of their scores."""

    def __init__(
        self, spec: RolloutSpec, rows: Episodes, precision: float | None = None, origin: Origin | None = None
    ) -> None:
        self.spec = spec
        self.rows = rows
        self.origin = origin
        self._precision = precision
        self.policy = spec.name
        self.label = origin.name if origin else spec.name
        """The name to show."""
        self.steps = int(rows.lengths.sum())
        self.training_steps = origin.steps if origin else spec.policy.training_steps

    @property
    def _only(self) -> "PolicyResult":
        return self

    @cached_property
    def summary(self) -> Summary:
        return self.rows.summary()

    @property
    def unscored(self) -> int:
        return len(self.returns) - self.summary.count

    @property
    def lacking(self) -> int:
        """Episodes that finished, but gave no score."""
        return int(np.count_nonzero(np.isnan(self.scores) & (self.rows.status != FAILED)))

    @property
    def finished(self) -> bool:
        return len(self.returns) == self.rows.wanted

    @cached_property
    def metric_figures(self) -> dict[str, dict[str, Any]]:
        return {
            key: _metric_figures(values, self.rows.counted(values)) for key, values in self.metrics.items()
        }

    @cached_property
    def slices(self) -> dict[str, Groups]:
        """For each key of `--by`, the scores of each value."""
        return {key: Groups(labels, self.rows) for key, labels in self.rows.slices.items()}

    @cached_property
    def warnings(self) -> list[str]:
        return [*self.spec.warnings, *self.find_warnings()]

    def to_json(self) -> dict[str, Any]:
        spec, summary = self.spec, self.summary
        return {
            "policy": self.policy,
            "label": self.label,
            "file": spec.policy.source and spec.policy.source.path,
            **training_facts(self.origin),
            "env": spec.env.id,
            "engine": spec.backend.engine,
            "path": spec.policy.runtime,
            "mode": spec.mode,
            "approximate": spec.policy.approximate,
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
            **self._return_json(),
            "metrics": self.metric_figures,
            "by": {
                key: {label: _slice_figures(each) for label, each in groups.items()}
                for key, groups in self.slices.items()
            },
            **(self.rows.games.to_json(self.returns) if self.rows.games else {}),
            "warnings": self.warnings,
        }

    def _return_json(self) -> dict[str, Any]:
        if self.rows.score.is_return:
            return {}
        return {"return": _metric_figures(self.returns, self.rows.counted(self.returns), rate=False)}

    def __repr__(self) -> str:
        low, high = map(number, self.ci)
        return (
            f"<{self.policy}: mean {number(self.mean)} ({low} to {high}), {count(self.episodes, 'episode')}>"
        )

    def find_warnings(self, *, of_interval: bool = True, of_score: bool = True) -> Iterator[str]:
        spec, name = self.spec, self.policy
        if not self.finished:
            yield (
                f"{name} has {len(self.returns):,} of its {count(self.rows.wanted, 'episode')}. "
                "`farm resume` runs the rest."
            )
        if failed := self.unscored - self.lacking:
            yield (
                f"{count(failed, 'episode')} of {name} failed and are left out of the statistics, "
                f"which may bias its score. {self.rows.score.failure_flag} gives them a score."
            )
        if self.rows.games:
            yield from self.rows.games.warnings(self.returns)
        if not self.episodes:
            return
        counted = self.rows.counted(self.rows.values)
        if of_interval and self.summary.caveat and counted != 1:
            yield f"{name}: {self.summary.caveat}"
        elif of_interval:
            yield from self.warnings_about_repeats()
        if self._precision and self.finished and not (self.ci[1] - self.ci[0]) / 2 <= self._precision:
            if is_exhausted(counted, len(self.returns)):
                yield f"{name} stopped before its precision, since its games repeat each other."
            else:
                yield (
                    f"{name} reached the limit of episodes before its precision. "
                    "Raise it with `farm resume --add`."
                )
        # Another score may rightly go with a poor return.
        by_return = self.rows.score.is_return and not self.rows.score.minimize
        trained = by_return and not spec.runtime.ignores_observations
        if of_score and trained and (warning := _warning_about_score(name, self.summary, spec.info)):
            yield warning
        if was_chosen_here(self):
            yield f"{name} was chosen during training on these same seeds, {CHOSEN_ADVICE}"
        yield from self._warnings_about_rows()

    def warnings_about_repeats(self) -> Iterator[str]:
        """Games have digests that show repeats. Of other episodes, only the stored columns can suggest it."""
        if self.rows.games or self.episodes < 2:
            return
        if all(np.ptp(column) == 0 for column in (self.scores, self.returns, self.lengths)):
            yield (
                f"All {self.episodes:,} episodes of {self.policy} had the same return and length. If neither "
                "it nor the environment is random, they are one episode repeated, and show nothing about "
                "other starting states."
            )

    def _warnings_about_score(self) -> Iterator[str]:
        if self.lacking:
            first = self.rows.numbers[np.isnan(self.scores) & (self.rows.status != FAILED)][0]
            yield (
                f"{self.lacking:,} of {count(self.episodes, 'episode')} of {self.policy}, such as episode "
                f"{first}, gave no {self.rows.score.key}. Its score is of the others alone, and may be far "
                "off. Have the environment report it in every episode, truncated ones too."
            )

    def _warnings_about_rows(self) -> Iterator[str]:
        spec = self.spec
        if spec.max_steps == DEFAULT_MAX_STEPS and not spec.info.time_limit:
            cut = int(((self.rows.status == TRUNCATED) & (self.lengths >= DEFAULT_MAX_STEPS)).sum())
            if cut:
                yield (
                    f"{count(cut, 'episode')} of {self.policy} did not end within "
                    f"{DEFAULT_MAX_STEPS:,} steps and were truncated. Set another limit with --max-steps."
                )
        for key, figures in self.metric_figures.items():
            is_score = self.rows.score.is_metric and key == self.rows.score.key
            if not figures["episodes"]:
                yield missing_key("--score" if is_score else "--metric", key, spec)
            elif is_score:
                yield from self._warnings_about_score()
            elif figures["episodes"] < self.episodes:
                yield (
                    f"Only {figures['episodes']:,} of {count(self.episodes, 'episode')} of {self.policy} "
                    f"gave {key}. Its figures are of those alone."
                )
            elif self.failed and not self.unscored:
                yield f"Failed episodes of {self.policy} have no {key}, so its figures leave them out."
        for key, labels in self.rows.slices.items():
            if not any(labels):
                yield missing_key("--by", key, spec)
            elif self.failed:
                yield f"Failed episodes of {self.policy} have no {key}, so its groups leave them out."


class EvaluationResult(Scores, RunResult):
    """With one policy, its figures are this object's own. With several, index it by name or position."""

    def __init__(self, run: Path, results: Sequence[PolicyResult], seed: int, activity: Activity) -> None:
        self.run = run
        self.results = list(results)
        self.played = self.results
        """Also those that only took part in a choice."""
        self.seed = seed
        self.seconds = activity.seconds
        self.steps = sum(result.steps for result in results)
        self.cautions = activity.cautions
        self.score = results[0].rows.score if results else Score()
        self._folder = run.absolute()
        self.verified = sum(activity.verified.values())
        self.compiled = describe_compilation(activity.ways)
        """How many stored rows came out the same when played again."""
        self.device = activity.device or "cpu"
        """What computed the policies that can use a GPU."""
        self.gpu_asked = activity.gpu_asked

    @property
    def folder(self) -> Path:
        return self._folder

    @cached_property
    def bins(self) -> dict[str, np.ndarray]:
        """For each key of `--by` that is continuous, the edges that all policies share."""
        keys = dict.fromkeys(key for result in self.results for key in result.slices)
        edges = {key: bin_edges(r.slices[key] for r in self.results if key in r.slices) for key in keys}
        return {key: found for key, found in edges.items() if found is not None}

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
        named = {r.label: r for r in self.results} | {r.policy: r for r in self.results}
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
        return all(result.finished and not (result.failed or result.lacking) for result in self.results)

    def to_json(self) -> dict[str, Any]:
        return {
            "run": str(self.run),
            "seconds": self.seconds,
            "steps": self.steps,
            "steps_per_second": self.steps / self.seconds if self.seconds else None,
            "score": self.score.key,
            "minimize": self.score.minimize,
            "verified": self.verified,
            "compiled": self.compiled,
            "results": [self._result_json(result) for result in self.results],
            "warnings": self.warnings,
        }

    def _result_json(self, result: PolicyResult) -> dict[str, Any]:
        bins = {
            key: [
                {"low": low, "high": high, **_slice_figures(summary)}
                for (low, high), summary in zip(
                    pairwise(edges.tolist()), result.slices[key].binned(edges), strict=True
                )
            ]
            for key, edges in self.bins.items()
            if key in result.slices
        }
        device, reason = result.spec.placement(self.device)
        return result.to_json() | {
            "bins": bins,
            "device": device,
            "device_reason": reason if self.gpu_asked else None,
        }


def training_facts(origin: Origin | None) -> dict[str, Any]:
    """What is known of how a policy was trained, for JSON and pandas."""
    if origin is None:
        return dict.fromkeys(("method", "training_run", "training_seed", "training_steps"))
    return {
        "method": origin.method,
        "training_run": origin.run,
        "training_seed": origin.seed,
        "training_steps": origin.steps,
    }


def _metric_figures(values: np.ndarray, counted: int | None, rate: bool = True) -> dict[str, Any]:
    values = values[~np.isnan(values)]
    summary = summarize(values, rate, counted)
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
    verdict = "is worse than" if lead < -margin else "is not significantly different from"
    return (
        f"The score of {name} {verdict} that of random actions (about {number(baseline.mean())} over "
        f"{len(baseline)} episodes). Check that it is trained, and that the environment, wrappers and "
        "normalisation are those of its training."
    )
