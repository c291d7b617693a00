"""The process that plays stored episodes again. A warm `Farm` keeps it between calls."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

from farm.errors import BadInput
from farm.helper import Helper
from farm.inputs.digests import require_unchanged
from farm.process.python import HASH_SEED
from farm.rollout.spec import RolloutSpec
from farm.work import FileRef, paths_of

if TYPE_CHECKING:
    from farm.rollout.replays import Replays

OTHER_HASH_SEED = str(int(HASH_SEED) + 1)


class Verifier:
    """`environment` holds the variables that give it the workers' kind of device."""

    def __init__(self, environment: Mapping[str, str], hash_seed: str = OTHER_HASH_SEED) -> None:
        self.environment = environment
        self.helper = Helper({**environment, "PYTHONHASHSEED": hash_seed})
        self._loaded: set[FileRef] = set()
        self._folder = Path.cwd()

    def replay(
        self,
        spec: RolloutSpec,
        seed: int,
        files: Mapping[str, FileRef],
        episodes: Sequence[int],
        deadlines: Sequence[float] = (),
        timeout: float | None = None,
    ) -> "Replays":
        """See `replay_episodes`. A crash or a hang is `BadInput`."""
        self._loaded.update(spec.code.values(), spec.info.data.values())
        arguments = (spec, seed, paths_of(files), list(episodes), list(deadlines))
        replays = self.helper.call("farm.rollout.replays:replay_episodes", *arguments, timeout=timeout)
        self._loaded.update(replays.inputs.values())
        return replays

    def replay_first(
        self, spec: RolloutSpec, seed: int, files: Mapping[str, FileRef], timeout: float
    ) -> "Future[Replays]":
        """Episode 0, in a thread that does not hold up an interrupt, as an executor's would."""
        future: Future[Replays] = Future()

        def run() -> None:
            try:
                future.set_result(self.replay(spec, seed, files, [0], timeout=timeout))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future

    def drop_if_stale(self) -> None:
        """Before a run. The process may hold modules and data that the user has edited since."""
        try:
            require_unchanged(self._loaded)
        except BadInput:
            self.close()
        if self._folder != Path.cwd():
            self.close()

    def close(self) -> None:
        self.helper.close()
        self._loaded = set()
        self._folder = Path.cwd()
