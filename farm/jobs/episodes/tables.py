"""The tables of an evaluation."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from farm.envs.outcomes import STATUS_NAMES, TRUNCATED
from farm.jobs.episodes.checkpoints import checkpoint_series
from farm.jobs.episodes.result import PolicyResult
from farm.report.document import Block, Cell, Code, Interval, Share, Table, Text
from farm.stats.summary import QUANTILES

_WORST = 5
_MOST_WORST = 15


def overview(results: Sequence[PolicyResult]) -> Table:
    """What is the same for every policy goes in the note, to keep the table narrow."""
    specs = [result.spec for result in results]
    shared = {
        "environment": ("on {}", [spec.env.id for spec in specs]),
        "actions": ("with {} actions", [spec.mode for spec in specs]),
    }
    columns: dict[str, Sequence[Cell]] = {"policy": [result.policy for result in results]}
    columns |= {name: values for name, (_, values) in shared.items() if len(set(values)) > 1}
    if checkpoint_series(results):
        columns["training steps"] = [spec.policy.training_steps for spec in specs]
    columns["episodes"] = [result.episodes for result in results]
    if any(result.failed for result in results):
        columns["failed"] = [result.failed for result in results]
    columns["mean"] = [result.mean for result in results]
    columns["95% interval"] = [Interval(*result.ci) for result in results]
    columns["std"] = [result.std for result in results]
    columns["median"] = [result.median for result in results]
    same = " ".join(
        phrase.format(values[0]) for name, (phrase, values) in shared.items() if name not in columns
    )
    return Table("Scores", list(columns), list(zip(*columns.values(), strict=True)), same and f"All {same}.")


def spreads(results: Sequence[PolicyResult]) -> Table:
    quantiles = [f"{share:.0%}" for share in QUANTILES]
    columns = ["policy", "lowest", *quantiles, "highest", "interquartile mean", "mean length", "truncated"]
    rows: list[list[Cell]] = [
        [
            r.policy,
            r.summary.minimum,
            *r.summary.quantiles.values(),
            r.summary.maximum,
            r.summary.iqm,
            float(r.lengths.mean()),
            Share(float(np.mean(r.rows.status == TRUNCATED))),
        ]
        for r in results
    ]
    return Table("Spread of returns", columns, rows)


def metrics(results: Sequence[PolicyResult], several: bool) -> Table:
    rows = [
        [result.policy, key, f["episodes"], f["mean"], Interval(*f["ci"]), f["sum"]]
        for result in results
        for key, f in result.metric_figures.items()
    ]
    return _by_policy("Metrics", ["metric", "episodes", "mean", "95% interval", "sum"], rows, several)


def slices(key: str, results: Sequence[PolicyResult], several: bool) -> Table:
    rows: list[list[Cell]] = [
        [result.policy, label or "(none)", s.count, s.mean, Interval(*(s.ci or (None, None))), s.median]
        for result in results
        for label, s in result.slices[key].items()
    ]
    return _by_policy(f"By {key}", [key, "episodes", "mean", "95% interval", "median"], rows, several)


def worst(results: Sequence[PolicyResult], run: Path, several: bool) -> Iterator[Block]:
    """The lowest returns of each policy, and the command that replays its very lowest."""
    each = max(1, min(_WORST, _MOST_WORST // max(1, len(results))))
    rows: list[list[Cell]] = []
    commands = []
    for result in results:
        found = result.rows
        lowest = _lowest(result, each)
        for row in lowest:
            outcome = [found.returns[row], found.lengths[row], STATUS_NAMES[found.status[row]]]
            rows.append([result.policy, str(found.numbers[row]), str(found.seeds(row)), *outcome])
        commands.append(replay_command(run, found.numbers[lowest[0]], result.policy if several else None))
    if rows:
        yield _by_policy("Worst episodes", ["episode", "seed", "return", "length", "status"], rows, several)
        yield Text("To run the worst again (--video FILE also films it):")
        yield Code("\n".join(commands))


def replay_command(run: Path, episode: int, policy: str | None) -> str:
    return shlex.join(["farm", "replay", str(run), str(episode), *(["--policy", policy] if policy else [])])


def _lowest(result: PolicyResult, most: int) -> np.ndarray:
    """Rows, with ties in episode order. It sorts only the few that it keeps."""
    returns, kept = result.returns, min(most, result.summary.count)
    cutoff = np.partition(result.rows.scores(), kept - 1)[kept - 1]
    near = np.concatenate([np.flatnonzero(returns < cutoff), np.flatnonzero(returns == cutoff)[:kept]])
    return near[np.argsort(returns[near], kind="stable")][:kept]


def _by_policy(name: str, columns: list[str], rows: Sequence[Sequence[Cell]], several: bool) -> Table:
    """Rows begin with the policy, which goes without saying if there is one."""
    return Table(name, ["policy", *columns], rows) if several else Table(name, columns, [r[1:] for r in rows])
