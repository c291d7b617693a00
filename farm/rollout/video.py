"""An episode played again with a camera on it, and streamed through ffmpeg into an mp4 or a gif."""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from farm.errors import BadInput, import_extra, install_hint
from farm.files import replacing
from farm.inputs.references import resolve_reference
from farm.rollout.observers import UNCOUNTED, Episodes, Observer, Step
from farm.rollout.runner import LoopRunner
from farm.rollout.spec import RolloutSpec
from farm.seeds import episode_seeds
from farm.spaces import Observations
from farm.work import Batch, Rows

_USUAL_RATE = 30
_ENCODINGS = {
    # Players want even sides and this pixel format.
    ".mp4": ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p", "-preset", "veryfast"],
    # Browsers slow down a gif of more than 50 frames a second. One palette for all frames would need them
    # all in memory.
    ".gif": [
        "-vf",
        "fps='min(source_fps,50)',split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1",
    ],
}


class Video:
    """ffmpeg starts with the first frame, which sets the size."""

    def __init__(self, program: str, path: Path, log: IO[bytes]) -> None:
        self._program = program
        self._path = path
        self._log = log
        self._ffmpeg: Any = None
        self._shape: tuple[int, ...] = ()

    def add(self, picture: Any, frames_a_second: float) -> None:
        frame = np.asarray(picture)
        if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype.kind not in "iu":
            given = f"{frame.dtype} of shape {frame.shape}" if frame.ndim else f"{picture!r:.40}"
            raise ValueError(f"render gave {given}, not whole numbers of shape (height, width, 3)")
        if self._ffmpeg is None:
            self._start(frame.shape, frames_a_second)
        if frame.shape != self._shape:
            raise ValueError(f"render gave frames of shape {self._shape} and then {frame.shape}")
        with contextlib.suppress(BrokenPipeError):  # `finish` says why.
            self._ffmpeg.stdin.write(frame[..., :3].astype(np.uint8, copy=False).tobytes())

    def finish(self) -> None:
        if self._ffmpeg is None:
            raise OSError("the episode failed before its first frame")
        self._ffmpeg.communicate()
        if self._ffmpeg.returncode:
            self._log.seek(0)
            raise OSError(f"ffmpeg said: {self._log.read().decode(errors='replace').strip()[-300:]}")

    def abandon(self) -> None:
        if self._ffmpeg and self._ffmpeg.returncode is None:
            self._ffmpeg.kill()
            self._ffmpeg.communicate()

    def _start(self, shape: tuple[int, ...], frames_a_second: float) -> None:
        self._shape = shape
        command = [self._program, "-y", "-loglevel", "error", "-f", "rawvideo", "-pix_fmt", "rgb24"]
        command += ["-s", f"{shape[1]}x{shape[0]}", "-r", f"{frames_a_second:g}", "-i", "-"]
        command += [*_ENCODINGS[self._path.suffix.lower()], str(self._path)]
        self._ffmpeg = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=self._log, stderr=self._log)


@contextlib.contextmanager
def writing_video(path: Path) -> Iterator[Video]:
    """The file appears whole at the end, or not at all."""
    if path.suffix.lower() not in _ENCODINGS:
        raise BadInput(f"--video must end in .mp4 or .gif, and {path.name} does not.")
    program = import_extra("imageio_ffmpeg", "video").get_ffmpeg_exe()
    try:
        with replacing(path) as partial, tempfile.TemporaryFile() as log:
            partial.write_bytes(b"")
            video = Video(program, partial, log)
            try:
                yield video
                video.finish()
            finally:
                video.abandon()
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror or error}. Check --video.") from error


class Camera(Observer):
    """Records the episode of one seed. The others of its group play on unseen."""

    sees_steps = True

    def __init__(self, video: Video, seed: int, env_id: str) -> None:
        self._video = video
        self._seed = seed
        self._env_id = env_id

    def on_reset(self, episodes: Episodes, slots: np.ndarray, observations: Observations) -> None:
        self._record(episodes, slots)

    def on_step(self, episodes: Episodes, step: Step) -> None:
        self._record(episodes, step.slots)

    def _record(self, episodes: Episodes, slots: np.ndarray) -> None:
        for slot in set(slots.tolist()) - episodes.env.failures.keys():
            row = episodes.rows[slot]
            if row == UNCOUNTED or episodes.seeds[row] != self._seed:
                continue
            self.add_frame(functools.partial(episodes.env.render, slot))

    def add_frame(self, render: Callable[[], tuple[Any, Mapping[str, Any]]]) -> None:
        """`render` gives a picture, and the environment's metadata."""
        try:
            picture, metadata = render()
            self._video.add(picture, metadata.get("render_fps") or _USUAL_RATE)
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).strip().rstrip('.')}"
            raise BadInput(f"Cannot record a video of {self._env_id}: {cause}. {_remedy(error)}") from error


def record_video(
    spec: RolloutSpec, run_seed: int, files: Mapping[str, Path], episode: int, path: Path
) -> Rows:
    """Returns the rows of the episode's group as recorded, which drawing may have changed."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        os.environ.setdefault("MUJOCO_GL", "egl")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    start = episode - episode % spec.group
    seed = int(episode_seeds(run_seed, episode, episode + 1)[0])
    if spec.backend.runner:
        with writing_video(path) as video:
            camera = Camera(video, seed, spec.env.id)
            runner = resolve_reference(spec.backend.runner)(spec, run_seed, files, camera)
            return runner.run(Batch(episode, episode + 1))
    slots = spec.backend.open_for_video(spec, files.get("factory"), spec.policy.group_slots or 1)
    with contextlib.closing(slots), writing_video(path) as video:
        runner = LoopRunner(spec, run_seed, files, slots, [Camera(video, seed, spec.env.id)])
        return runner.run(Batch(start, start + spec.group))


def _remedy(error: Exception) -> str:
    if "pygame" in str(error):
        return f"It needs the 'video' extra. {install_hint('video')}"
    if any(word in f"{type(error).__module__} {error}" for word in ("GL", "mujoco")):
        return "MuJoCo needs OpenGL: install EGL (libegl1), or OSMesa (libosmesa6) and set MUJOCO_GL=osmesa."
    return "Check that render() gives an image in plain Python."
