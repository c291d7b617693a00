"""Whether a run that has no worker should wait for one or stop."""

from typing import NamedTuple

from farm.cluster.head.roster import Record, Roster
from farm.cluster.options import LOCAL, Address
from farm.errors import BadInput, FarmError, RunStopped


class Refusal(NamedTuple):
    """Why a host was turned away."""

    reason: str
    bad_input: bool = False
    particular: bool = True
    """Another host may well do better."""


class Shortage(NamedTuple):
    """What a task that has no worker lacks."""

    needs_gpu: bool = False
    verdict: str = ""
    """For when no host can come, if there is more to say than the hosts' own troubles."""


def assess_availability(
    roster: Roster, listening: Address | None, refusals: dict[str, Refusal], shortage: Shortage
) -> FarmError | str:
    """The error that ends the run, or what the run is waiting for."""
    usable = [session for session in roster.present if session.host.slots and not session.barred]
    awaited = [f"{session.name} to answer again" for session in usable if not session.host.reachable]
    awaited += [
        f"{record.name} to start{_hold_up(record)}"
        for record in roster.records.values()
        if record.expected and not record.session
    ]
    if listening and all(refusal.particular for refusal in refusals.values()):
        awaited.append(f"a host {'with --device cuda ' if shortage.needs_gpu else ''}to join at {listening}")
    if not awaited:
        return _error(roster, refusals, shortage)
    if len(awaited) > 3:
        awaited[3:] = [f"{len(awaited) - 3} more"]
    lack = "has a GPU" if shortage.needs_gpu else "is available"
    return f"No worker {lack}. Waiting for {', or '.join(awaited)}."


def _hold_up(record: Record) -> str:
    text = (record.launcher and record.launcher.progress) or next(reversed(record.troubles), "")
    return f" ({text})" if text else ""


def _error(roster: Roster, refusals: dict[str, Refusal], shortage: Shortage) -> FarmError:
    reasons = {
        name: next(reversed(record.troubles)) for name, record in roster.records.items() if record.troubles
    }
    reasons |= {name: refusal.reason for name, refusal in refusals.items()}
    hosts: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        hosts.setdefault(reason, []).append(name)
    lines = [f"{', '.join(names)}: {reason}" for reason, names in hosts.items()]
    if shortage.verdict and not refusals:
        return RunStopped("\n".join([shortage.verdict, *lines]))
    kind = BadInput if refusals and all(refusal.bad_input for refusal in refusals.values()) else RunStopped
    if list(reasons) == list(refusals) == [LOCAL]:
        return kind(reasons[LOCAL])
    return kind("\n".join(["No host can do this run's work.", *lines]))
