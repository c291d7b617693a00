"""What an evaluation found."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from farm.envs.outcomes import SUMMED, TRUNCATED
from farm.envs.spec import DEFAULT_MAX_STEPS, EnvTrial, Flaw
from farm.errors import BadInput, did_you_mean
from farm.jobs.episodes.rows import Episodes
from farm.report.document import Document
from farm.report.numbers import count, listed, number
from farm.rollout.spec import RolloutSpec, Subject
from farm.stats.distributions import t_critical
from farm.stats.summary import Summary, rate_interval, summarize
from farm.store.activity import Activity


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
    def __init__(self, subject: Subject, rows: Episodes, precision: float | None = None) -> None:
        self.subject, self.rows, self._precision = subject, rows, precision
        self.policy = subject.name
        self.steps = int(rows.lengths.sum())

    @property
    def _only(self) -> "PolicyResult":
        return self

    @cached_property
    def summary(self) -> Summary:
        return summarize(self.rows.scores())

    @property
    def unscored(self) -> int:
        return len(self.returns) - self.summary.count

    @property
    def finished(self) -> bool:
        return len(self.returns) == self.rows.wanted

    @cached_property
    def metric_figures(self) -> dict[str, dict[str, Any]]:
        return {key: _metric_figures(values[~np.isnan(values)]) for key, values in self.metrics.items()}

    @cached_property
    def slices(self) -> dict[str, dict[str, Summary]]:
        """For each key, the scores of each value. Episodes that gave none are under the empty text."""
        return {key: _by_label(labels, self.returns) for key, labels in self.rows.slices.items()}

    @cached_property
    def warnings(self) -> list[str]:
        return [*self.subject.warnings, *self.doubts()]

    def to_json(self) -> dict[str, Any]:
        setup, summary = self.subject.setup, self.summary
        return {
            "policy": self.policy,
            "env": setup.env.id,
            "engine": setup.engine,
            "path": setup.policy.kind,
            "mode": setup.mode,
            "approximate": setup.policy.approximate,
            "training_steps": setup.policy.training_steps,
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
            "warnings": self.warnings,
        }

    def __repr__(self) -> str:
        low, high = map(number, self.ci)
        return (
            f"<{self.policy}: mean {number(self.mean)} ({low} to {high}), {count(self.episodes, 'episode')}>"
        )

    def doubts(self, *, of_interval: bool = True, of_score: bool = True) -> Iterator[str]:
        setup, trial, name = self.subject.setup, self.subject.trial, self.policy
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
            and setup.policy.kind != "random"
            and (doubt := doubt_about_score(name, self.summary, trial))
        ):
            yield doubt
        yield from self._doubts_about_rows()

    def _doubts_about_rows(self) -> Iterator[str]:
        setup, trial = self.subject.setup, self.subject.trial
        if setup.max_steps == DEFAULT_MAX_STEPS and not setup.facts.time_limit:
            cut = int(((self.rows.status == TRUNCATED) & (self.lengths >= DEFAULT_MAX_STEPS)).sum())
            if cut:
                yield (
                    f"{count(cut, 'episode')} of {self.policy} did not end within "
                    f"{DEFAULT_MAX_STEPS:,} steps and were cut there. Set another limit with --max-steps."
                )
        for key, figures in self.metric_figures.items():
            if not figures["episodes"]:
                yield doubt_about_key("--metric", key, setup, trial)
            elif figures["episodes"] < self.episodes:
                yield (
                    f"Only {figures['episodes']:,} of {count(self.episodes, 'episode')} of {self.policy} "
                    f"gave {key}. Its figures are of those alone."
                )
            elif self.failed and not self.unscored:
                yield f"Failed episodes of {self.policy} have no {key}, so its figures leave them out."
        for key, labels in self.rows.slices.items():
            if not any(labels):
                yield doubt_about_key("--by", key, setup, trial)
            elif self.failed:
                yield f"Failed episodes of {self.policy} have no {key}, so its groups leave them out."


class EvaluationResult(Scores):
    """With one policy, its figures are this object's own. With several, index it by name or position."""

    def __init__(self, run: Path, results: Sequence[PolicyResult], seed: int, activity: Activity) -> None:
        self.run, self.results, self.seed = run, list(results), seed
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

    def document(self) -> Document:
        from farm.jobs.episodes.report import describe_evaluation

        return describe_evaluation(self)


def _metric_figures(values: np.ndarray) -> dict[str, Any]:
    summary = summarize(values)
    rate = bool(len(values)) and bool(np.isin(values, (0, 1)).all())
    return {
        "episodes": len(values),
        "mean": summary.mean,
        "sum": float(values.sum()) if len(values) else None,
        "std": summary.std,
        "median": summary.median,
        "min": summary.minimum,
        "max": summary.maximum,
        "ci": list(rate_interval(int(values.sum()), len(values)) if rate else summary.ci or (None, None)),
    }


def _slice_figures(summary: Summary) -> dict[str, Any]:
    ci = list(summary.ci or (None, None))
    return {"episodes": summary.count, "mean": summary.mean, "median": summary.median, "ci": ci}


def _by_label(labels: list[str], returns: np.ndarray) -> dict[str, Summary]:
    rows = defaultdict(list)
    for row in np.flatnonzero(~np.isnan(returns)).tolist():
        rows[labels[row]].append(row)
    return {label: summarize(returns[rows[label]]) for label in sorted(rows, key=_natural)}


def _natural(label: str) -> tuple[float, str]:
    """Numbers in order of size, then other labels."""
    try:
        value = float(label)
    except ValueError:
        value = np.nan
    return np.inf if np.isnan(value) else value, label


_COST = (
    "Its rows will change from run to run and with the number of workers, `farm replay` will not match "
    "them, and comparisons lose their pairing."
)
_FLAWS: dict[Flaw, tuple[str, str]] = {
    "global generators": (
        "it draws from the global random, NumPy or torch generator",
        "Add --seed-globals, or draw from self.np_random.",
    ),
    "carries state": (
        "it carries state from one episode to the next",
        "Add --fresh-envs, or clear that state in reset.",
    ),
    "both": (
        "it draws from a global generator and carries state from one episode to the next",
        "Add --seed-globals and --fresh-envs.",
    ),
    "ignores seed": (
        "the same seed and actions gave different episodes, so it ignores its seed or shares state",
        "Call super().reset(seed=seed) and draw only from self.np_random.",
    ),
}


def doubts_about_env(setup: RolloutSpec, trial: EnvTrial, asked_steps: int | None) -> Iterator[str]:
    env, limit = setup.env.id, setup.facts.time_limit
    if trial.flaw:
        cause, remedy = _FLAWS[trial.flaw]
        yield f"{env} is not reproducible: {cause}. {_COST} {remedy}"
    if not trial.checked:
        yield f"{env} crashed or hung under random actions, so it is not known whether it is reproducible."
    if asked_steps and limit and asked_steps > limit:
        yield (
            f"{env} ends its episodes after {limit:,} steps, before --max-steps does. "
            f"To raise its own limit, use --env-arg max_episode_steps={asked_steps}."
        )
    if not (asked_steps or limit) and trial.endless:
        yield (
            f"{env} has no time limit and may never end an episode. Episodes are cut at "
            f"{DEFAULT_MAX_STEPS:,} steps; set another limit with --max-steps."
        )


def merge_alike(doubts: Iterable[tuple[str, str]]) -> list[str]:
    """From pairs of a policy and a doubt. Forty checkpoints would otherwise each say the same thing."""
    alike: dict[str, dict[str, str]] = {}
    for name, text in doubts:
        alike.setdefault(text.replace(name, "", 1), {}).setdefault(text, name)
    return [
        text + (f" The same goes for {listed([name for _, name in others])}." if others else "")
        for (text, _), *others in (group.items() for group in alike.values())
    ]


def doubt_about_key(flag: str, key: str, setup: RolloutSpec, trial: EnvTrial) -> str:
    """For a key that no episode gave."""
    known = trial.info_keys
    hint = did_you_mean(key.removeprefix(SUMMED), known) or (
        f" It has: {', '.join(known[:20])}." if known else ""
    )
    return f"{flag} {key}: no episode of {setup.env.id} had that key in its info.{hint}"


def doubt_about_score(name: str, summary: Summary, trial: EnvTrial) -> str | None:
    """An untrained or wrongly loaded policy gives a plausible number, which only a baseline exposes."""
    baseline = np.array(trial.random_returns)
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
