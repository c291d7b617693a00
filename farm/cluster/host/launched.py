"""Where a supervisor begins when a collector starts it, with a ticket on its standard input.

Collectors of every release start `serve` by this module's path. So the path stays, and so does the reading of
any release's ticket, or a host of another release would not get as far as being told so.
"""

import dataclasses
import os
import signal
import stat
import sys

import msgspec

from farm.cluster import messages as wire
from farm.cluster.host.devices import Allotment, allot
from farm.cluster.host.member import Member, exit_on_signals
from farm.cluster.host.supervisor import Ending
from farm.cluster.keys import Ticket
from farm.cluster.transport.connections import is_listening
from farm.errors import BadInput, FarmError


def serve() -> None:
    exit_on_signals(signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    line = sys.stdin.buffer.readline()
    try:
        status = _follow(msgspec.json.decode(line, type=Ticket)) if line else 0
    except msgspec.DecodeError:
        status = _complain(
            "This copy of farm does not understand the collector's. Install the same version.", 2
        )
    except FarmError as error:
        status = _complain(str(error), 2)
    except SystemExit as leaving:
        status = int(leaving.code or 0)
    os._exit(status)


def _follow(ticket: Ticket) -> int:
    def say(text: str) -> None:
        if ticket.is_job:
            print(text, file=sys.stderr, flush=True)

    parent_pipe = None if stat.S_ISREG(os.fstat(0).st_mode) else 0
    route = ticket.route
    if ticket.other_routes:
        route = next((each for each in (route, *ticket.other_routes) if is_listening(each.control())), route)
    member = Member(route, ticket.secret, _allot(ticket), say, ticket.launch, parent_pipe)
    if ticket.preload is not None:
        member.serve_locally(wire.Preload(ticket.preload, ticket.search_path or []))
        return 0
    try:
        while (ending := member.serve(ticket.patience)) is not Ending.FINISHED:
            if ending is None:
                remedy = "" if route.lane_at else " Name it with --launcher-arg head=HOST, or open its ports."
                return _complain(f"The collector did not answer at {route.control()}.{remedy}", 1)
            if ending is Ending.SILENT and route.lane_at:
                # It came through a tunnel, and only a new launch brings a new one.
                return _complain(ending.value, 1)
            say(ending.value)
    finally:
        member.close()
    return 0


def _allot(ticket: Ticket) -> Allotment:
    allotment = allot(ticket.share)
    if allotment.trouble and ticket.is_job:
        raise BadInput(f"In this job, {allotment.trouble}. Ask for a partition or a gres that has GPUs.")
    if ticket.cores is None or not ticket.share.wants_gpu:
        return allotment
    return dataclasses.replace(allotment, spares=max(0, ticket.cores - len(allotment.gpus)))


def _complain(text: str, status: int) -> int:
    print(text, file=sys.stderr, flush=True)
    return status
