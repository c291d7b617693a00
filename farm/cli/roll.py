from typing import Any

import click

from farm.cli.farm_flags import code_flags, run_flags, seed_flag
from farm.cli.running import begin
from farm.cli.values import TEXT, WHOLE


@click.command("roll")
@click.argument("expressions", metavar="EXPRESSION...", nargs=-1, type=TEXT)
@click.option("--rolls", type=WHOLE, default=1_000_000, help="Rolls of each expression. [default: 1e6]")
@seed_flag
@code_flags
@run_flags
def command(expressions: tuple[str, ...], rolls: int, seed: int, **flags: Any) -> int:
    """Find the distribution of dice expressions.

    An EXPRESSION has dice (3d6), constants, + - * and brackets. khN and klN keep the highest or lowest N
    dice. ro rerolls once and rr until it passes, on N, <N or >N: each die, or after a bracket its total.

    \b
    Examples:
      farm roll 3d6 4d6kh3
      farm roll '(4d6rr1kh3)rr<12' --rolls 8e6
    """

    def prepare(_: Any) -> Any:
        from farm.domains.dice.job import Roll

        return Roll.of(expressions, rolls, seed)

    return begin(flags, prepare, ["farm.domains.dice.runner"])
