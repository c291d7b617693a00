"""The figures as Markdown, between the markers of docs/concepts/speed.md."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.peers.figures import Comparison, Figure, Row
from benchmarks.timing import figure, spread


def write_tables(rows: dict[str, Row], page: Path) -> None:
    text = page.read_text()
    for name, content in {"targets": targets(rows), "contenders": contenders(rows)}.items():
        before, _, rest = re.split(f"(?<=<!-- {name} -->\n)(.*)(?=<!-- /{name} -->)", text, flags=re.DOTALL)
        text = f"{before}\n{content}\n\n{rest}"
    page.write_text(text)


def targets(rows: dict[str, Row]) -> str:
    lines = [_compared(each) for row in rows.values() for each in row.comparisons]
    machines = defaultdict(list)
    for name, row in rows.items():
        machines[row.machine].append(f"`{name}`")
    notes = [
        f"- Measured{'' if len(machines) == 1 else ' ' + ', '.join(names)} on {machine}."
        for machine, names in machines.items()
    ]
    notes += [f"- For `{name}` the benchmark made {row.made}." for name, row in rows.items() if row.made]
    return "\n".join(
        [_table(["Workload", "This", "Over this", "Ratio", "Target", "Limit"], lines), "", *notes]
    )


def contenders(rows: dict[str, Row]) -> str:
    lines = [
        ["" if index else row.comparisons[0].title.removesuffix(", warm"), *_contender(each)]
        for row in rows.values()
        for index, each in enumerate(row.contenders)
    ]
    return _table(["Workload", "Contender", "Best setting", "Measured", "Mean return", "As farm's"], lines)


def _compared(comparison: Comparison) -> list[str]:
    target = (
        f"{'at most ' * comparison.at_most}{comparison.target:g}{'' if comparison.is_met else ', **missed**'}"
    )
    sides = [f"{each.name}: {_measured(each)}" for each in (comparison.first, comparison.second)]
    return [comparison.title, *sides, f"**{figure(comparison.ratio)}**", target, comparison.limit]


def _contender(each: Figure) -> list[str]:
    score = f"{each.score.mean:.4g} over {each.score.episodes:,}" if each.score else ""
    verdict = "" if not (each.score and each.expected) else "**no**" if each.dissents else "yes"
    return [each.name, each.setting, _measured(each), score, verdict]


def _measured(each: Figure) -> str:
    return f"{spread(each.values)} {each.unit}"


def _table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))
