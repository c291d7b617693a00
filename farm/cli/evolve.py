"""The commands that evolve policies and save them."""

from pathlib import Path
from typing import Any

import click

from farm.cli.evaluation_flags import environment_flags, read_settings
from farm.cli.farm_flags import code_flags, json_flag, run_flags, seed_flag
from farm.cli.running import begin, show
from farm.cli.values import FILE, FOLDER, POLICY, REAL, TEXT, WHOLE


@click.command("evolve")
@click.option(
    "--objectives",
    type=click.UNPROCESSED,
    metavar="LIST",
    help="Each is maximize: SCORE or minimize: SCORE, or a list of those in order of priority. "
    "[default: maximize: return]",
)
@click.option("--epsilon", type=REAL, default=0, help="First scores this close are tied. [default: 0]")
@click.option("--generations", type=WHOLE, default=100, help="With the first population. [default: 100]")
@click.option("--population", type=WHOLE, default=100, help="Members that survive. [default: 100]")
@click.option("--offspring", type=WHOLE, help="Children in each generation. [default: the population]")
@click.option("--episodes", type=WHOLE, help="For each member in each generation. [default: 8]")
@click.option("--held-out", type=WHOLE, default=100, help="Episodes that score the front. [default: 100]")
@click.option("--hidden", type=click.UNPROCESSED, metavar="LIST", help="Layer widths. [default: 32,32]")
@click.option("--start-from", type=POLICY, metavar="PATH", help="A trained SB3 policy, or an earlier run.")
@click.option("--function", type=TEXT, metavar="MODULE:NAME", help="Evolve this function's vector instead.")
@click.option("--bounds", type=click.UNPROCESSED, metavar="LIST", help="Its [low, high] for each variable.")
@click.option(
    "--reference",
    type=click.UNPROCESSED,
    metavar="LIST",
    help="The point that hypervolume is measured up to. [default: just beyond the first population]",
)
@seed_flag
@environment_flags
@code_flags
@run_flags
def evolve(**flags: Any) -> int:
    """Evolve policies against several objectives.

    A SCORE is return, length, action_cost, a key of the final info, sum:KEY, reward[i] of a reward vector,
    or module:function of an episode's row. `farm save` turns members of the front into SB3 models.

    \b
    Examples:
      farm evolve --config configs/evolve-pendulum.yaml
      farm evolve --env Pendulum-v1 --objectives '[maximize: return, minimize: action_cost]'
    """
    from farm.jobs.evolve.request import plan_evolution, read_request

    request, settings = read_request(flags), read_settings(flags)
    return begin(
        flags, lambda session: plan_evolution(request, settings, session), ["farm.jobs.evolve.runner"]
    )


@click.command("save")
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.argument("members", metavar="[MEMBER]...", type=WHOLE, nargs=-1)
@click.option(
    "--to", type=FILE, metavar="PATH", help="A folder, or one member's file. [default: DIR/members]"
)
@json_flag
def save(folder: Path, members: tuple[int, ...], to: Path | None, as_json: bool) -> int:
    """Save evolved members as SB3 models.

    A MEMBER is an id from the last population. With none, the whole front is saved.

    \b
    Examples:
      farm save runs/effort
      farm save runs/effort 9817 --to thrifty.zip
    """
    from farm.jobs.evolve.saving import save_members
    from farm.store.folder import RunFolder

    with RunFolder.open(folder) as run:
        saved = save_members(run, members, to)
    return show(saved, as_json)
