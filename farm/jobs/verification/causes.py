"""Why a row came out otherwise when it was played again, and what is done about it."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from farm.envs.spec import Flaw
from farm.errors import FarmError
from farm.jobs.verification.rows import EXTREMES, Played, Stored, differences, row_of
from farm.process.python import HASH_SEED
from farm.rollout.provenance import Provenance
from farm.rollout.remedies import COST, mend
from farm.rollout.spec import RolloutSpec
from farm.rollout.verifier import OTHER_HASH_SEED, Verifier
from farm.work import Rows, paths_of

_MOST_SCRIPTS = 4


@dataclass(frozen=True)
class Amendment:
    """A change to a run's specs, after which their rows are played again."""

    reason: str
    change: Callable[[RolloutSpec], RolloutSpec]
    """Gives back the very spec if it is not concerned."""
    backend: str | None = None
    """If only this back end's rows are dropped."""


@dataclass(frozen=True)
class Inquiry:
    """Each experiment has a new process, so that no earlier one has left anything in it."""

    played: Played
    seed: int
    stored: dict[int, Stored]
    environment: Mapping[str, str]

    def explain(self, differing: dict[int, str], is_local: bool) -> Amendment | str | None:
        """A remedy, a warning, or None if the rows hold after all. `is_local` if this machine made them."""
        spec = self.played.spec
        episodes = list(differing)[:EXTREMES]
        column = differing[episodes[0]]
        symptom = f"Episode {episodes[0]} of {spec.name} gave another {column} when played again"
        if not spec.in_order and (flaw := self._find_flaw(episodes)):
            return remedy(spec, flaw, symptom)
        again = self._replay(episodes, HASH_SEED)
        if not differences(self.stored, again):
            is_same = not differences(self.stored, self._replay(episodes, OTHER_HASH_SEED))
            return None if is_same else _hash_warning(spec)
        as_stored = {episode: Stored(row_of(rows, episode), "") for episode, rows in again.items()}
        if differences(as_stored, self._replay(episodes, HASH_SEED)):
            return (
                f"{symptom}, and another each time, so it is not reproducible: the policy or that column "
                "varies by itself. Seed what the policy draws, and record no timings."
            )
        backend = Provenance.read(self.stored[episodes[0]].computed_by).backend
        if backend in spec.backends[:-1]:
            return without_backend(backend, f"{symptom} in plain Python")
        if not is_local:
            return f"{symptom} here. Another machine made rows, and its processor or files may differ."
        if spec.in_order:
            cause = "something outside the instance, such as a module or a file, outlasts its episodes"
            return f"{symptom}, so {spec.env.id} is not reproducible: {cause}. {COST}"
        return remedy(spec, "depends on history", symptom)

    def _find_flaw(self, episodes: list[int]) -> Flaw | None:
        """What one episode leaves behind may show only in another, so the extremes are played too."""
        suspects = list(dict.fromkeys([*episodes, *self.stored]))[:_MOST_SCRIPTS]
        arguments = (self.played.spec, self.seed, paths_of(self.played.files()), suspects)
        verifier = Verifier(self.environment, HASH_SEED)
        with contextlib.closing(verifier), contextlib.suppress(FarmError, RuntimeError):
            return verifier.helper.call("farm.rollout.replays:diagnose", *arguments)
        return None

    def _replay(self, episodes: list[int], hash_seed: str) -> dict[int, Rows]:
        with contextlib.closing(Verifier(self.environment, hash_seed)) as verifier:
            return verifier.replay(self.played.spec, self.seed, self.played.files(), episodes).rows


def remedy(spec: RolloutSpec, flaw: Flaw, symptom: str) -> Amendment | str:
    """For every policy on this environment."""
    mended = mend(spec, flaw)
    if mended.info.flaw:
        return f"{symptom}. {mended.warnings[-1]}"
    if mended.remedies == spec.remedies:
        return f"{symptom}, though the plan has a remedy, so {spec.env.id} is not reproducible. {COST}"

    def change(each: RolloutSpec) -> RolloutSpec:
        if (each.env.id, each.info.code) != (spec.env.id, spec.info.code):
            return each
        return replace(mend(each, flaw), backends=each.backends[-1:])

    return Amendment(f"{symptom}. The rows are dropped, and played again with a remedy.", change)


def without_backend(backend: str, symptom: str) -> Amendment:
    """For every policy that it played."""
    warning = (
        f"{symptom}. So all rows of farm's {backend} back end were dropped, and the run was "
        "finished in Python."
    )

    def change(each: RolloutSpec) -> RolloutSpec:
        if backend not in each.backends[:-1]:
            return each
        return replace(each, backends=[name for name in each.backends if name != backend]).warning(warning)

    return Amendment(f"{symptom}. The rows are dropped, and played again in Python.", change, backend)


def _hash_warning(spec: RolloutSpec) -> str:
    return (
        f"{spec.env.id} is not reproducible in plain Python: its rows depend on the hash seed, as when it "
        f"iterates over a set of strings. farm's own rows repeat, since it sets PYTHONHASHSEED={HASH_SEED}, "
        "but another value gives another score. Sort the set, or use a list."
    )
