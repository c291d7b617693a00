"""The entry point: finds the command, and turns its errors into one message and an exit status."""

import errno
import gc
import os
import signal
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import click

from farm import __version__
from farm.errors import BadInput, FarmError, did_you_mean

COMMANDS = {
    "demo": "demo",
    "eval": "evaluate",
    "compare": "compare:compare",
    "sweep": "sweep:sweep",
    "check": "compare:check",
    "analyze": "compare:analyze",
    "report": "runs:report",
    "moderate": "moderation:moderate",
    "synthetic-chat": "moderation:synthetic_chat",
    "roll": "roll",
    "evolve": "evolve:evolve",
    "save": "evolve:save",
    "tournament": "games:tournament",
    "selfplay": "games:selfplay",
    "best-response": "games:best_response",
    "resume": "runs:resume",
    "status": "runs:status",
    "export": "runs:export",
    "replay": "replay",
    "record": "sweep:record",
    "worker": "worker",
    "key": "key",
    "doctor": "doctor",
}
"""Each command's `module:name` in this package, in the order of --help. The name defaults to `command`."""


class _Commands(click.Group):
    """Imports a command only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            raise click.UsageError(
                f"There is no command {cmd_name!r}.{did_you_mean(cmd_name, COMMANDS)}", ctx
            )
        module, _, name = COMMANDS[cmd_name].partition(":")
        command = getattr(import_module(f"farm.cli.{module}"), name or "command")
        # A narrow terminal wraps a line given so, where it would cut off the docstring's.
        command.short_help = command.help.splitlines()[0]
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[Any, Any, list[str]]:
        from farm.cli.repeats import check_repeats

        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            check_repeats(command, arguments)
        return name, command, arguments


@click.group("farm", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def farm() -> None:
    """Learn how good a reinforcement-learning policy is.

    \b
    Example:
      farm eval model.zip --env CartPole-v1 --episodes 1e4
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    # The collector shares its cores with the workers, and a pool of BLAS threads is slow to start.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = "1"
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        status = _run(arguments)
        sys.stdout.flush()
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC, errno.EDQUOT):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1 if error.errno == errno.EPIPE else _complain(f"{error.strerror}. Free some space.", 1)
    # Python's last collection would walk every module, which takes a tenth of a short run.
    gc.freeze()
    sys.exit(status)


def _run(arguments: list[str]) -> int:
    try:
        invocation = {"arguments": arguments, "began": time.monotonic()}
        return farm.main(arguments, "farm", standalone_mode=False, obj=invocation) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "farm"
        return _complain(f"{error.format_message()} See `{command} --help`.", 2)
    except FarmError as error:
        return _complain(
            "\n".join([str(error), *getattr(error, "__notes__", [])]), 2 if isinstance(error, BadInput) else 1
        )
    except (KeyboardInterrupt, click.Abort) as error:
        click.echo("\n".join(["Interrupted.", *getattr(error.__cause__, "__notes__", [])]), err=True)
        return 130


def _complain(text: str, status: int) -> int:
    from farm.report.tables import printable

    click.echo(f"Error: {printable(text)}", err=True)
    return status


def _interrupt(*_: Any) -> None:
    # A second signal must not cut short the saving that the first one began.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt
