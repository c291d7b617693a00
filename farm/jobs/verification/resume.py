"""The check before rows are added to a run."""

import contextlib
from collections.abc import Sequence

from farm.errors import BadInput
from farm.jobs.engine import device_used
from farm.jobs.verification.rows import (
    EXTREMES,
    EXTREMES_SECONDS,
    Played,
    differences,
    is_from_this_machine,
    pick_rows,
    spread,
)
from farm.process.python import HASH_SEED
from farm.rollout.verifier import Verifier
from farm.store.folder import RunFolder
from farm.store.results import Activity


def check_before_adding(run: RunFolder, seed: int, played: Sequence[Played]) -> None:
    """Refuses to add to a run whose rows would now come out otherwise, or warns if they never repeated."""
    # The workers' GPU may not be this machine's.
    if device_used(run) == "cuda":
        return
    activity = Activity.load(run.results)
    with contextlib.closing(Verifier({}, HASH_SEED)) as verifier:
        for each in spread([each for each in played if each.spec.verify != 0], EXTREMES):
            if not (symptom := _changed_row(run, seed, each, verifier)):
                continue
            if each.spec.info.reproducible and not activity.cautions and is_from_this_machine(run):
                raise BadInput(
                    f"{symptom}, so new rows would not match the old. The policy, the environment or "
                    "something that they read has changed. Put the original back, or start a new run."
                )
            activity.caution(f"{symptom}, so its old and new rows may not match.")
            activity.save(run.results)
            return


def _changed_row(run: RunFolder, seed: int, played: Played, verifier: Verifier) -> str | None:
    stored = pick_rows(run.results, played.task, played.spec, EXTREMES)
    if not stored:
        return None
    deadlines = [EXTREMES_SECONDS] * EXTREMES
    replays = verifier.replay(played.spec, seed, played.files(), list(stored), deadlines)
    for episode, column in differences(stored, replays.rows).items():
        return f"Episode {episode} of {played.spec.name} now gives another {column} than the run holds"
    return None
