"""The commands for moderation policies."""

from pathlib import Path
from typing import Any

import click

from farm.cli.farm_flags import code_flags, run_flags, seed_flag
from farm.cli.running import begin
from farm.cli.values import FILE_OR_NONE, FOLDER, WHOLE, PathValue, Value

_POLICY = PathValue("POLICY", lambda value, what: str(value), lambda text: text == "threshold")
_NAMES = Value("en,ru,...", lambda value, what: value)


@click.command("moderate")
@click.argument("policy", type=_POLICY, default="data/models/best/best_model.zip")
@click.option(
    "--data", type=FOLDER, default="data/processed", show_default=True, help="The folder of recorded threads."
)
@click.option("--episodes", type=WHOLE, help="Replay this many threads, drawn at random. [default: all]")
@click.option(
    "--seed", type=WHOLE, default=42, show_default=True, help="The seed with which the threads are drawn."
)
@click.option(
    "--languages",
    type=_NAMES,
    metavar="en,ru,...",
    help="The languages, in the order that the policy was trained with. [default: "
    "en,ru,uk,de,es,ar,hi,zh,it,fr,he,ja,hin]",
)
@click.option(
    "--normalize",
    type=FILE_OR_NONE,
    help="The file of VecNormalize statistics, or none to use raw observations.",
)
@code_flags
@run_flags
def moderate(policy: str, data: Path, **flags: Any) -> int:
    """Replay recorded chat threads to a moderation policy.

    POLICY is a MaskablePPO zip, by default data/models/best/best_model.zip, or `threshold` for the rule that
    deletes above 0.80 and warns above 0.50.

    \b
    Examples:
      farm moderate model.zip --data data/processed
      farm moderate threshold --data data/synthetic --episodes 100
    """
    names = ("episodes", "seed", "languages", "normalize", "imports", "ship")
    given = {name: flags[name] for name in names if flags[name] is not None}

    def prepare(session: Any) -> Any:
        from farm.domains.moderation.request import Request, plan_moderation

        return plan_moderation(Request(policy, data, **given), session.helper)

    return begin(flags, prepare, ["farm.domains.moderation.runner"])


@click.command("synthetic-chat")
@click.argument("folder", metavar="[DIR]", type=FOLDER, default="data/synthetic")
@click.option(
    "--messages",
    type=WHOLE,
    default=8000,
    show_default=True,
    help="How many messages to write. A thread has about 13.",
)
@click.option(
    "--width", type=WHOLE, default=384, show_default=True, help="The length of each message's embedding."
)
@seed_flag
def synthetic_chat(folder: Path, messages: int, width: int, seed: int) -> None:
    """Write synthetic threads to try `farm moderate` on.

    DIR must be new or empty, and defaults to data/synthetic.

    \b
    Example:
      farm synthetic-chat data/synthetic --messages 1e5
    """
    from farm.domains.moderation.synthetic import write_synthetic
    from farm.report.numbers import count

    threads = write_synthetic(folder, messages, width, seed)
    click.echo(f"Wrote {count(messages, 'synthetic message')} in {count(threads, 'thread')} to {folder}.")
