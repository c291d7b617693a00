"""The worker's side of `farm record`. A unit is an episode, with the number that it had in its run."""

import contextlib
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from farm.jobs.record.trace import Tracer
from farm.rollout.runner import LoopRunner
from farm.rollout.spec import RolloutSpec
from farm.rollout.video import record_video
from farm.seeds import episode_seeds
from farm.work import Batch, Rows, read_payload

TRACE, VIDEO, VIDEO_RETURN = "trace", "video", "video_return"


class RecordingRunner:
    """A row is an evaluation's, with its `trace` and `video`. The input `chosen` says which need them."""

    def __init__(self, payload: bytes, files: Mapping[str, Path]) -> None:
        self._spec, self._seed, self._with_videos = read_payload(payload, tuple[RolloutSpec, int, bool])
        self._files = files
        self._tracer = Tracer()
        self._runner = LoopRunner(self._spec, self._seed, files, observers=[self._tracer])

    def run(self, batch: Batch) -> Rows:
        seeds = episode_seeds(self._seed, batch.start, batch.stop)
        chosen = np.asarray(batch.inputs["chosen"])
        self._tracer.watch(seeds[chosen])
        rows = self._runner.run(replace(batch, inputs={}))
        traces = [self._tracer.traces.get(seed, b"") for seed in seeds.tolist()]
        columns = {**rows.columns, TRACE: traces}
        if self._with_videos:
            videos, returns = [b""] * len(seeds), np.full(len(seeds), np.nan)
            for place in np.flatnonzero(list(map(bool, traces))).tolist():
                videos[place], returns[place] = self._video(batch.start + place)
            columns |= {VIDEO: videos, VIDEO_RETURN: returns}
        return replace(rows, columns=columns)

    def _video(self, episode: int) -> tuple[bytes, float]:
        """It is played once more for this, since drawing may change an environment."""
        with tempfile.TemporaryDirectory(prefix="farm-video-") as folder:
            path = Path(folder, "episode.mp4")
            rows = record_video(self._spec, self._seed, self._files, episode, path)
            return path.read_bytes(), float(np.asarray(rows.columns["return"])[episode - rows.start])


def describe_for_minari(spec: RolloutSpec) -> tuple[tuple[Any, Any], Any]:
    """In the helper process: the spaces, and Gymnasium's own spec if that alone makes the environment."""
    import gymnasium as gym

    from farm.envs.instance import Instance

    with contextlib.closing(Instance(spec.env, spec.env.local_factory)) as instance:
        spaces = instance.env.observation_space, instance.env.action_space
    is_plain = (
        spec.info.stock and spec.info.bare and not (spec.env.conditions or spec.backend.has_own_episodes)
    )
    if not is_plain:
        return spaces, None
    limit: dict[str, Any] = (
        {"max_episode_steps": spec.max_steps} if spec.max_steps != spec.info.time_limit else {}
    )
    with contextlib.closing(gym.make(spec.env.id, **spec.env.arguments | limit)) as env:
        return spaces, env.spec
