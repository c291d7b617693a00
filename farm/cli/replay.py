from pathlib import Path

import click

from farm.cli.farm_flags import json_flag
from farm.cli.running import output_to_stderr, show
from farm.cli.values import FILE, FOLDER, TEXT, WHOLE


@click.command("replay")
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.argument("episode", type=WHOLE)
@click.option("--policy", type=TEXT, metavar="NAME", help="Which policy, if the run has several.")
@click.option("--cell", type=WHOLE, help="Which cell of a sweep. 0 is the unchanged environment.")
@click.option("--video", type=FILE, help="Also save a video of it, as .mp4 or .gif.")
@json_flag
def command(
    folder: Path, episode: int, policy: str | None, cell: int | None, video: Path | None, as_json: bool
) -> int:
    """Run one episode again, and compare it with the stored result.

    DIR is a run folder, and EPISODE an episode's number, from 0. The episode runs in this process, where a
    debugger can reach it. The exit status is 1 if the result differs.

    \b
    Example:
      farm replay runs/first 17 --video worst.mp4
    """
    from farm.jobs.episodes.replay import replay
    from farm.store.folder import RunFolder

    with RunFolder.open(folder) as run, output_to_stderr():
        result = replay(run, policy, episode, video and video.absolute(), cell)
    return show(result, as_json)
