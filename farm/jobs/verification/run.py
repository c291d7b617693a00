"""The check at the end of a run, and the record of what its episodes import and open."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING

import msgspec

from farm.errors import FarmError, MachineFault
from farm.inputs.digests import require_unchanged
from farm.inputs.recording import shippable
from farm.jobs.engine import Engine
from farm.jobs.verification.causes import Amendment, Inquiry, remedy, without_backend
from farm.jobs.verification.rows import (
    EXTREMES,
    EXTREMES_SECONDS,
    Played,
    differences,
    is_from_this_machine,
    pick_rows,
    spread,
)
from farm.rollout.provenance import Provenance
from farm.rollout.spec import RolloutSpec
from farm.store.folder import RunFolder
from farm.store.results import Results
from farm.work import FileRef

if TYPE_CHECKING:
    from farm.rollout.replays import Replays

_INPUTS_NOTE = "inputs"
_MOST_BY_DEFAULT = 32
_MOST_POLICIES = 16
_SHARE_OF_RUN, _SHARE_FOR_EXTREMES = 0.01, 0.1
_LEAST_FOR_POLICIES_SECONDS = 0.2
_PATIENCE_SECONDS = 120.0


class Verification:
    """Made before the episodes are played. The verifier starts meanwhile, on the first of them."""

    def __init__(self, engine: Engine, seed: int, played: Sequence[Played]) -> None:
        self._engine = engine
        self._results = engine.run.results
        self._seed = seed
        self._all = played
        self._played = [each for each in played if is_wanted(each.spec)]
        self._began = time.monotonic()
        self._first: Future[Replays] | None = None
        if not self._played:
            return
        engine.verifier.drop_if_stale()
        first = self._played[0]
        spec = first.spec
        if spec.in_order or spec.one_per_machine:
            # No episode may come before those that are verified, nor an instance beside the worker's.
            engine.verifier.close()
            return
        ships_code = engine.has_remote_hosts and bool(spec.policy.code)
        # A GPU may have room for only the workers, as it has in exclusive mode.
        shares_gpu = any(each.spec.uses_gpu for each in self._played) and bool(engine.verifier.environment)
        if shares_gpu and not ships_code:
            engine.verifier.close()
            return
        patience = _PATIENCE_SECONDS + 4 * spec.info.build_seconds
        self._first = engine.verifier.replay_first(spec, seed, first.files(), patience)
        if ships_code:
            # Only playing shows which files a policy that is code needs there.
            wait([self._first])
            self.note_inputs()
        if shares_gpu:
            engine.verifier.close()

    def shipped(self) -> dict[str, FileRef]:
        """The modules and data that episodes were seen to use."""
        return shippable(recorded_inputs(self._results))

    def note_inputs(self) -> None:
        """Called as rows arrive, so that a run which is cut short knows its inputs too."""
        if self._first and self._first.done():
            first, self._first = self._first, None
            if not first.exception():
                self._record(first.result().inputs)

    def abandon(self) -> None:
        if self._first and not self._first.done():
            self._engine.verifier.close()
            wait([self._first], 5)
        self.note_inputs()

    def finish(self) -> Amendment | None:
        """Verifies the stored rows. If a remedy is due, it drops the rows that it voids, and returns it."""
        seconds = time.monotonic() - self._began
        if self._first and not self._results.failures(self._played[0].task, 0, self._played[0].spec.group):
            wait([self._first])
        self.abandon()
        if amendment := self._drop_unproved_backend() or self._seed_rare_draws():
            self._drop_rows(amendment)
            return amendment
        began = time.monotonic()
        is_default = self._played and self._played[0].spec.verify is None
        for place, played in enumerate(spread(self._played, _MOST_POLICIES) if is_default else self._played):
            spent = time.monotonic() - began
            if is_default and place and spent > max(_LEAST_FOR_POLICIES_SECONDS, _SHARE_OF_RUN * seconds):
                break
            try:
                amendment = self._verify(played, seconds, spent)
            except (FarmError, RuntimeError) as error:
                cause = str(error).strip().splitlines()[-1]
                self._engine.caution(f"The rows of {played.spec.name} could not be verified. {cause}")
                return None
            if amendment:
                self._drop_rows(amendment)
                return amendment
        return None

    def _provenances(self, task: str | None = None) -> list[Provenance]:
        return [Provenance.read(text) for text in self._results.units_by_way(task)]

    def _drop_unproved_backend(self) -> Amendment | None:
        """One worker's failed check casts doubt on the rows of those whose checks passed."""
        failed = [each.fallback for each in self._provenances() if each.fallback and each.fallback.differed]
        compiling = [each.spec.backends[0] for each in self._all if each.spec.backend.compiles]
        if not (failed and compiling):
            return None
        return without_backend(compiling[0], f"In a worker's check, {failed[0].reason}")

    def _seed_rare_draws(self) -> Amendment | None:
        if not any(each.drew_globally for each in self._provenances()):
            return None
        for played in self._played:
            if any(each.drew_globally for each in self._provenances(played.task)):
                symptom = f"Some episodes of {played.spec.name} drew from a global generator"
                finding = remedy(played.spec, "global generators", symptom)
                if isinstance(finding, Amendment):
                    return finding
                self._engine.caution(finding)
                break
        return None

    def _verify(self, played: Played, run_seconds: float, spent: float) -> Amendment | None:
        spec, verifier = played.spec, self._engine.verifier
        stored = pick_rows(self._results, played.task, spec, spec.verify or _MOST_BY_DEFAULT)
        if not stored:
            return None
        if spec.uses_gpu and (self._engine.device == "cuda") != bool(verifier.environment):
            self._engine.say(
                f"The rows of {spec.name} are not verified: they were computed on {self._engine.device}, "
                "and this machine would compute other bits."
            )
            return None
        if spec.one_per_machine:
            self._engine.replace_workers()
        deadlines, timeout = [], None
        if spec.verify is None:
            deadlines = [max(EXTREMES_SECONDS, _SHARE_FOR_EXTREMES * run_seconds)] * EXTREMES
            deadlines += [_SHARE_OF_RUN * run_seconds / len(self._played[:_MOST_POLICIES]) - spent] * len(
                stored
            )
            timeout = _PATIENCE_SECONDS + 4 * (run_seconds + spec.info.build_seconds)
        arguments = (spec, self._seed, played.files(), list(stored), deadlines, timeout)
        try:
            replays = verifier.replay(*arguments)
        except MachineFault:
            verifier.close()
            self._engine.replace_workers()
            replays = verifier.replay(*arguments)
        self._record(replays.inputs)
        finding = None
        if differing := differences(stored, replays.rows):
            # What this process has played may be the cause, and must not reach a later run.
            verifier.close()
            is_local = not self._engine.has_remote_hosts and is_from_this_machine(self._engine.run)
            finding = Inquiry(played, self._seed, stored, verifier.environment).explain(differing, is_local)
        if isinstance(finding, Amendment):
            return finding
        if finding:
            self._engine.caution(finding)
        else:
            self._engine.verified[played.task] = len(replays.rows)
        return None

    def _drop_rows(self, amendment: Amendment) -> None:
        self._engine.say(amendment.reason)
        self._engine.verified.clear()
        for played in self._all:
            if amendment.change(played.spec) is played.spec:
                continue
            for way in self._results.units_by_way(played.task):
                if amendment.backend in (None, Provenance.read(way).backend):
                    self._results.discard(played.task, computed_by=way)

    def _record(self, inputs: Mapping[str, FileRef]) -> None:
        known = recorded_inputs(self._results)
        if inputs.keys() - known.keys():
            self._results.set_note(_INPUTS_NOTE, msgspec.json.encode({**inputs, **known}))


def require_same_inputs(run: RunFolder) -> None:
    require_unchanged(recorded_inputs(run.results).values())


def recorded_inputs(results: Results) -> dict[str, FileRef]:
    note = results.note(_INPUTS_NOTE)
    return msgspec.json.decode(note, type=dict[str, FileRef]) if note else {}


def is_wanted(spec: RolloutSpec) -> bool:
    """farm's own simulators take longer to start than to run, and a known flaw has had its warning."""
    if spec.verify is None:
        return spec.backend.runs_env_code and not spec.info.flaw
    return spec.verify > 0
