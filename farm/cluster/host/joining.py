"""A machine that joins collectors by itself, one after another."""

import contextlib
import math
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path

from farm.cluster.host.devices import allot
from farm.cluster.host.member import Member, WrongKey, exit_on_signals
from farm.cluster.host.supervisor import Ending
from farm.cluster.host.tunnel import Tunnel
from farm.cluster.options import Address, Share
from farm.cluster.release import release
from farm.cluster.ticket import Endpoints
from farm.cluster.transport.link import Route
from farm.errors import BadInput, RunStopped

_SECOND_CHANCE_SECONDS = 10.0
_WRONG_KEY_PAUSE_SECONDS = 30.0


def join(
    head: Address,
    secret: bytes,
    share: Share,
    say: Callable[[str], None],
    gateway: str | None = None,
    ssh_config: Path | None = None,
    once: bool = False,
) -> None:
    """Returns only with `once`, when the first collector has finished."""
    allotment = allot(share)
    if allotment.trouble:
        raise BadInput(f"{allotment.trouble} on this machine. Use --device cpu.")
    if not allotment.gpus:
        raise BadInput("--workers 0 leaves this machine nothing to do. Give 1 or more.")
    exit_on_signals(signal.SIGHUP)
    release()  # Read now, before an upgrade can change it.
    with contextlib.ExitStack() as stack:
        route: Route = Endpoints.of(head)
        if gateway:
            route = stack.enter_context(contextlib.closing(Tunnel(head, gateway, ssh_config, say)))
        elif not _resolves(head):
            say(f"The name {head.host} is not known here. Check it, or use the collector's IP address.")
        member = stack.enter_context(contextlib.closing(Member(route, secret, allotment, say)))
        say(f"Waiting for a collector at {head}{f' through {gateway}' if gateway else ''}.")
        ending = member.serve(math.inf, leave_if_refused=once)
        if once:
            _see_run_out(member, ending, say)
        else:
            _serve_for_ever(member, ending, say)


def _see_run_out(member: Member, ending: Ending | None, say: Callable[[str], None]) -> None:
    while ending in (Ending.SILENT, Ending.FORGOTTEN):
        say(f"{ending.value} Trying to join again.")
        ending = member.serve(_SECOND_CHANCE_SECONDS, leave_if_refused=True)
    if ending is not Ending.FINISHED:
        raise RunStopped(ending.value if ending else "The collector went away before it had finished.")
    say(ending.value)


def _serve_for_ever(member: Member, ending: Ending | None, say: Callable[[str], None]) -> None:
    while True:
        if ending:
            say(f"{ending.value} Waiting for the next run.")
        try:
            ending = member.serve(math.inf)
        except WrongKey as error:
            # The key has worked here before, so this is someone else's farm, and it will end.
            say(str(error))
            ending = None
            time.sleep(_WRONG_KEY_PAUSE_SECONDS)


def _resolves(head: Address) -> bool:
    try:
        return bool(socket.getaddrinfo(head.host, None))
    except (OSError, UnicodeError):
        return False
