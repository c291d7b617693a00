"""The worker's side of training. A unit is a segment: some updates, from the state that the last one left."""

import hashlib
import time
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import torch

from farm.errors import FarmError, describe_failure
from farm.games.spec import GameSpec, make_game
from farm.games.training import TrainingSegment, blobs
from farm.policies.device import worker_device
from farm.work import Batch, Columns, Rows

SEGMENT_SECONDS = 3.0
"""The most work that a crash loses. Where segments end has no effect on the result."""


class Trainer:
    """What a segment drives."""

    def update(self, number: int, heartbeat: Any) -> dict[str, float]:
        """Returns a point of the training curves."""
        raise NotImplementedError

    def state(self) -> bytes:
        raise NotImplementedError

    def saved(self) -> list[bytes]:
        """The policies' files."""
        raise NotImplementedError


class GameRunner:
    """What the runners of self-play and best responses share."""

    def __init__(self, spec: GameSpec) -> None:
        torch.set_num_threads(1)
        self.device = worker_device()
        self.game = make_game(spec)

    def run(self, batch: Batch) -> Rows:
        # Unlikely actions and silent units breed subnormal numbers, on which processors crawl.
        torch.set_flush_denormal(True)
        try:
            return Rows(batch.start, batch.stop, self.compute(batch))
        except FarmError:
            raise
        except Exception as error:
            return Rows(batch.start, batch.stop, {}, {batch.start: describe_failure(error)})
        finally:
            torch.set_flush_denormal(False)  # The worker's next task may be of another kind.

    def compute(self, batch: Batch) -> Columns:
        """Of its one unit."""
        raise NotImplementedError

    def close(self) -> None:
        self.game.close()


def run_segment(batch: Batch, begin: Callable[[bytes], Trainer]) -> Columns:
    """`begin` takes the state to go on from, at first empty. A batch with no segment is the canary."""
    if not batch.inputs:
        trainer = begin(b"")
        trainer.update(0, batch.heartbeat)
        return {"weights": [hashlib.sha256(trainer.state()).digest()]}
    segment = msgspec.msgpack.decode(blobs(batch.inputs, "segment")[0], type=TrainingSegment)
    trainer = begin(segment.state)
    began = time.monotonic()
    points = []
    for number in range(segment.start, segment.stop):
        points.append(trainer.update(number, batch.heartbeat))
        if time.monotonic() - began > SEGMENT_SECONDS:
            break
    arrived = segment.start + len(points) == segment.stop
    return {
        "first": np.array([segment.start]),
        "updates": np.array([len(points)]),
        "curves": [
            msgspec.msgpack.encode(
                {name: [each[name] for each in points] for name in points[0]} if points else {}
            )
        ],
        "state": [trainer.state()],
        "saved": [msgspec.msgpack.encode(trainer.saved() if arrived else [])],
    }
