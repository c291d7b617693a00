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
    help="A list of objectives. Each is maximize: SCORE or minimize: SCORE, or a list of those by priority. "
    "[default: maximize: return]",
)
@click.option(
    "--epsilon",
    type=REAL,
    default=0,
    help="Members tie on an objective's first score if they differ by no more than this. [default: 0]",
)
@click.option(
    "--generations",
    type=WHOLE,
    default=100,
    help="Generations to run, counting the first population. [default: 100]",
)
@click.option(
    "--population", type=WHOLE, default=100, help="Members that survive each generation. [default: 100]"
)
@click.option("--offspring", type=WHOLE, help="Children in each generation. [default: the population]")
@click.option("--episodes", type=WHOLE, help="Episodes for each member in each generation. [default: 8]")
@click.option(
    "--held-out",
    type=WHOLE,
    default=100,
    help="Fresh episodes on which the final Pareto front is scored. [default: 100]",
)
@click.option(
    "--hidden",
    type=click.UNPROCESSED,
    metavar="LIST",
    help="The widths of the network's hidden layers. [default: 32,32]",
)
@click.option(
    "--start-from",
    type=POLICY,
    metavar="PATH",
    help="Start from this trained SB3 policy or earlier run, and not from random weights.",
)
@click.option(
    "--function",
    type=TEXT,
    metavar="MODULE:NAME",
    help="Evolve the input vector of this function, in place of a policy.",
)
@click.option(
    "--bounds",
    type=click.UNPROCESSED,
    metavar="LIST",
    help="For --function, a [low, high] pair for each variable.",
)
@click.option(
    "--reference",
    type=click.UNPROCESSED,
    metavar="LIST",
    help="The reference point for hypervolume. [default: just beyond the first population]",
)
@seed_flag
@environment_flags
@code_flags
@run_flags
def evolve(**flags: Any) -> int:
    """Evolve policies against several objectives.

    A SCORE is return, length, action_cost, a key of the final info, sum:KEY, reward[i] of a reward vector,
    or module:function of an episode's row. `farm save` turns members of the Pareto front into
    SB3 models.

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
    "--to",
    type=FILE,
    metavar="PATH",
    help="Where to save: a folder, or a file for one member. [default: DIR/members]",
)
@json_flag
def save(folder: Path, members: tuple[int, ...], to: Path | None, as_json: bool) -> int:
    """Save evolved members as SB3 models.

    A MEMBER is an id from the last population. With none, the whole Pareto front is saved.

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
