"""A self-play run in words, a table and charts."""

import shlex

from farm.games.training import smoothed
from farm.jobs.selfplay.result import SelfPlayResult
from farm.report.document import (
    Block,
    Caution,
    Code,
    Document,
    Line,
    Lines,
    Panels,
    Section,
    Table,
    Text,
    describe,
)
from farm.report.numbers import count


@describe.register
def report(result: SelfPlayResult) -> Document:
    history = result.history
    if not history.done:
        return Document("Self-play", "No update has finished.")
    first = result.means(slice(result.averaged))
    last = result.means(slice(-result.averaged, None))
    span = count(result.averaged, "update") if result.averaged > 1 else "update"
    table = Table(
        "Training games",
        ["mean", f"first {span}", f"last {span}"],
        [[_spoken(name), first[name], last[name]] for name in first],
        "Each reward is for one agent and step.",
    )
    blocks: list[Block] = [
        table,
        Text("Steady rewards do not show an equilibrium. To test for one:"),
        Code(shlex.join(["farm", "best-response", str(result.path), "100", "--deviator", "one"])),
        *map(Caution, result.activity.cautions),
    ]
    charts = [
        Lines(_spoken(name), [Line("mean", *smoothed(values))], "update")
        for name, values in history.curves.items()
    ]
    return Document(
        "Self-play",
        f"The rollout in {result.path} has been trained for {count(history.done, 'update')}.",
        [Section("", blocks), Section("Training", [Panels("Training curves", charts)], detail=True)],
    )


def _spoken(name: str) -> str:
    return " ".join(name.rsplit("_", 1))
