"""The figures as Markdown tables, and their places in the manual."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.peers.figures import Comparison, Figure, Row, Throughput
from benchmarks.timing import figure, spread

_LIBRARIES = ("evaluate_policy", "Ray", "EnvPool", "gymnax")


def write_tables(rows: Sequence[Row], root: Path) -> None:
    lines = [line for row in rows for line in row.throughputs]
    machines = " and on ".join(dict.fromkeys(row.machine for row in rows))
    page = root / "docs/concepts/speed.md"
    _replace(page, "throughput", _throughputs(lines))
    _replace(page, "commands", _comparisons([pair for row in rows for pair in row.comparisons]))
    _replace(page, "machine", f"Measured on {machines}.")
    _replace(root / "README.md", "throughput", _headlines(lines))


def _replace(page: Path, name: str, content: str) -> None:
    """What stands between `<!-- name -->` and `<!-- /name -->`."""
    marked = f"(?<=<!-- {name} -->\n)(.*)(?=<!-- /{name} -->)"
    before, _, after = re.split(marked, page.read_text(), flags=re.DOTALL)
    page.write_text(f"{before}\n{content}\n\n{after}")


def _throughputs(lines: Sequence[Throughput]) -> str:
    def cells(line: Throughput) -> list[str]:
        peers = [figure(peer.median) if (peer := line.best_peers.get(name)) else "" for name in _LIBRARIES]
        return [line.title, spread(line.ours.values), *peers, _lead(line), figure(line.limit.median)]

    return _table(["Workload", "farm", *_LIBRARIES, "Ratio", "Limit"], map(cells, lines))


def _headlines(lines: Sequence[Throughput]) -> str:
    def cells(line: Throughput) -> list[str]:
        name, peer = next(iter(line.best_peers.items()))
        return [line.title, figure(line.ours.median), f"{name}, {figure(peer.median)}", _lead(line)]

    return _table(["Workload", "farm", "Fastest peer", "Ratio"], map(cells, lines))


def _lead(line: Throughput) -> str:
    return f"**{figure(line.ours.median / max(peer.median for peer in line.peers))}**"


def _comparisons(pairs: Sequence[Comparison]) -> str:
    def cells(pair: Comparison) -> list[str]:
        sides = [f"{each.name}: {_measured(each)}" for each in (pair.first, pair.second)]
        return [pair.title, *sides, f"**{figure(pair.ratio)}**"]

    return _table(["Workload", "This", "Over this", "Ratio"], map(cells, pairs))


def details(row: Row) -> str:
    """Everything that was timed, for the terminal."""

    def cells(each: Figure) -> list[str]:
        score = f"{each.score.mean:.4g} over {each.score.episodes:,}" if each.score else ""
        return [each.name, each.setting, _measured(each), score]

    return _table(["Timed", "Best setting", "Measured", "Mean return"], map(cells, row.figures))


def _measured(each: Figure) -> str:
    return f"{spread(each.values)} {each.unit}"


def _table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))
