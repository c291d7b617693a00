"""The worker's side of `farm moderate`. A unit is a thread."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from farm.domains.moderation import rules
from farm.domains.moderation.dataset import Dataset
from farm.domains.moderation.env import ModerationArrayEnv
from farm.domains.moderation.index import Contents
from farm.domains.moderation.rules import ACTIONS
from farm.inputs.references import import_module
from farm.kernels.network import Head, Network, load_scalings
from farm.policies.actor import Actor, UnusableOutputs
from farm.policies.artifact import PolicyArtifact
from farm.policies.runtimes import RUNTIMES, NetworkRuntime
from farm.policies.runtimes.native import KernelActor
from farm.spaces import Observations, Space
from farm.work import Batch, Columns, Rows, read_payload

THRESHOLD = "threshold"
COUNTS = ("return", "length", "false_positives", "false_negatives", "harmless", "toxic")
"""A row has these, then `thread`, `thread_id`, `decisions`, `baseline_return` and `baseline_actions`."""
_DECISION = "<u2"
SLOTS = 384
_MOST_LEDGERS = 2**23


class ReplaySetup(msgspec.Struct, frozen=True, kw_only=True):
    policy: PolicyArtifact | None
    """None for the threshold rule."""
    languages: list[str]
    """As the policy sees them."""
    contents: Contents
    imports: list[str] = []

    @property
    def name(self) -> str:
        return self.policy.name if self.policy else THRESHOLD


def encode_decisions(languages: np.ndarray, actions: np.ndarray, lengths: np.ndarray) -> list[bytes]:
    """For each thread, its messages' languages and actions."""
    data = (languages * len(ACTIONS) + actions).astype(_DECISION).tobytes()
    ends = (lengths.cumsum() * np.dtype(_DECISION).itemsize).tolist()
    return [data[start:stop] for start, stop in zip([0, *ends], ends, strict=False)]


def decode_decisions(decisions: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    return np.divmod(np.frombuffer(b"".join(decisions), _DECISION), len(ACTIONS))


def cross_counts(rows: np.ndarray, columns: np.ndarray, height: int, width: int = len(ACTIONS)) -> np.ndarray:
    """How often each pair occurs."""
    return np.bincount(rows.astype(np.int64) * width + columns, minlength=height * width).reshape(-1, width)


class ThreadRunner:
    def __init__(self, payload: bytes, files: Mapping[str, Path]) -> None:
        setup = read_payload(payload, ReplaySetup)
        for module in setup.imports:
            import_module(module)
        self._data = Dataset(files, setup.contents)
        self._drawn = np.memmap(files["drawn"], "<i8", "r") if "drawn" in files else None
        self._actor = _actor(setup, files)
        self._scalings = load_scalings(files["scalings"]) if "scalings" in files else {}
        self._fixed_slots = self._actor.fixed_slots if self._actor else None
        slots = self._fixed_slots or max(1, min(SLOTS, _MOST_LEDGERS // setup.contents.most_users))
        self._env = ModerationArrayEnv(self._data, setup.languages, slots)

    def run(self, batch: Batch) -> Rows:
        units = np.arange(batch.start, batch.stop)
        record = _Record(self._data, units if self._drawn is None else np.asarray(self._drawn[units]))
        for wave in self._waves(record):
            self._play(record, wave, batch)
        failures = dict.fromkeys(units[record.failed].tolist(), "The policy's output is not finite.")
        return Rows(batch.start, batch.stop, record.columns(), failures)

    def _waves(self, record: "_Record") -> Iterator[np.ndarray]:
        """Threads that start together, longest first, so that those still live are always the first few."""
        order = np.argsort(-record.lengths, kind="stable")[: np.count_nonzero(record.lengths)]
        if not self._fixed_slots:
            count = self._env.num_slots
            yield from (order[low : low + count] for low in range(0, len(order), count))
        while self._fixed_slots and len(order):
            # Torch's bits depend on the place in its batch, so each thread has a place of its own.
            firsts = np.sort(np.unique(record.threads[order] % self._fixed_slots, return_index=True)[1])
            yield order[firsts]
            order = np.delete(order, firsts)

    def _play(self, record: "_Record", wave: np.ndarray, batch: Batch) -> None:
        env = self._env
        slots = np.arange(len(wave))
        observations = env.start(slots, record.threads[wave])
        messages = record.firsts[wave]
        for step in range(record.lengths[wave[0]]):
            batch.heartbeat[0] += 1
            try:
                actions = self._act(slots, observations, record.threads[wave], step, record.scores[messages])
            except UnusableOutputs as error:
                actions = error.actions
                record.failed[wave[error.unusable]] = True
            observations, _, ended, _ = env.step(slots, actions)
            record.actions[messages] = actions
            record.advised[messages] = env.ladder_actions(slots)
            live = len(slots) - np.count_nonzero(ended)
            slots, wave, messages = slots[:live], wave[:live], messages[:live] + 1
            observations = {key: part[:live] for key, part in observations.items()}

    def _act(
        self,
        slots: np.ndarray,
        observations: dict[str, np.ndarray],
        threads: np.ndarray,
        step: int,
        scores: np.ndarray,
    ) -> np.ndarray:
        if self._actor is None:
            return rules.threshold_rule(scores)
        seen = observations | {key: scaling(observations[key]) for key, scaling in self._scalings.items()}
        places = threads % self._fixed_slots if self._fixed_slots else slots
        return self._actor.act(
            places, seen, self._env.action_masks(slots), threads, np.full(len(slots), step)
        )


def _actor(setup: ReplaySetup, files: Mapping[str, Path]) -> Actor | None:
    if not setup.policy:
        return None
    runtime = RUNTIMES[setup.policy.runtime]
    if isinstance(runtime, NetworkRuntime):
        return RoundingActor(runtime.network(setup.policy, files))
    return runtime.actor(setup.policy, files, deterministic=True)


class _Record:
    """What happened to each message of a batch, thread after thread."""

    def __init__(self, data: Dataset, threads: np.ndarray) -> None:
        starts, stops = data.spans(threads)
        self.threads = threads
        self.lengths = stops - starts
        self.failed = np.zeros(len(threads), bool)
        self.firsts = self.lengths.cumsum() - self.lengths
        self._owners = np.repeat(np.arange(len(threads)), self.lengths)
        messages = np.arange(len(self._owners)) + (starts - self.firsts)[self._owners]
        self._ids = data.ids(threads)
        self._languages = data.languages[messages]
        self.scores = data.scores(data.rows[messages])
        self.actions, self.advised = np.zeros((2, len(messages)), np.uint8)

    def columns(self) -> Columns:
        count = len(self.threads)
        scores = self.scores
        baseline = rules.threshold_rule(scores)
        flags = {
            "return": self.actions == self.advised,
            "false_positives": rules.false_positives(scores, self.actions),
            "false_negatives": rules.false_negatives(scores, self.actions),
            "harmless": scores < rules.HARMLESS,
            "toxic": scores >= rules.TOXIC,
            "baseline_return": baseline == self.advised,
        }
        counts = {name: np.bincount(self._owners[flag], minlength=count) for name, flag in flags.items()}
        counts |= {"length": self.lengths, "baseline_actions": cross_counts(self._owners, baseline, count)}
        return {
            "thread": self.threads,
            "thread_id": self._ids,
            "decisions": encode_decisions(self._languages, self.actions, self.lengths),
            **{name: values.astype(np.int32) for name, values in counts.items()},
        }


class RoundingActor:
    """`predict` takes the first of the greatest float32 log-probabilities, not the greatest logit.

    An untrained policy's logits are so small that this rounding decides the odd message.
    """

    fixed_slots: int | None = None
    uses_masks = True

    def __init__(self, network: Network) -> None:
        logits = Space("Box", network.head.actions.sizes, "float32", low=("-inf",), high=("inf",))
        self._logits = KernelActor(replace(network, head=Head("fixed", logits)), deterministic=True)

    def act(
        self,
        slots: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        assert masks is not None
        try:
            return choose(self._logits.act(slots, observations, None, seeds, steps), masks)
        except UnusableOutputs as error:
            raise UnusableOutputs(choose(error.actions, masks), error.unusable) from None


def choose(logits: np.ndarray, masks: np.ndarray) -> np.ndarray:
    columns = np.ascontiguousarray(logits.T)
    top = columns.max(axis=0)
    # In float64, so that the rounded sum does not depend on which processor's exp made it.
    spread = np.log(np.exp(columns.astype(np.float64) - top).sum(axis=0)).astype(np.float32)
    return np.where(masks, logits - (top + spread)[:, None], -np.inf).argmax(axis=1)
