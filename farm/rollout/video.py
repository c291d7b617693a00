"""Frames, streamed through ffmpeg into an mp4 or a gif."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import gymnasium as gym
import numpy as np
from msgspec.structs import replace

from farm.envs.backends.envpool import PooledSlots
from farm.envs.factory import make_env
from farm.envs.gymnasium_slots import open_slots
from farm.envs.slots import Slots
from farm.envs.spec import EnvSpec
from farm.errors import BadInput, import_extra, install_hint
from farm.files import replacing
from farm.inputs.wrappers import WrapperSpec
from farm.rollout.runner import LoopRunner
from farm.rollout.spec import RolloutSpec
from farm.seeds import episode_seeds
from farm.work import Batch, Rows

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
        self._program, self._path, self._log = program, path, log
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


_PICTURE_MODES = ("rgb_array", "pixel")
"""NetHack has the second."""
_USUAL_RATE = 30


def film(setup: RolloutSpec, run_seed: int, files: Mapping[str, Path], episode: int, path: Path) -> Rows:
    """Returns the rows of the episode's group as filmed, which drawing may have changed."""
    if setup.facts.array:
        raise BadInput(f"{setup.env.id} is an array environment, which cannot render. Drop --video.")
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        os.environ.setdefault("MUJOCO_GL", "egl")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    start, seed = episode - episode % setup.group, int(episode_seeds(run_seed, episode, episode + 1)[0])
    with writing_video(path) as video:
        reel = _Reel(video, seed, setup.env.id)
        with contextlib.closing(_filmed_slots(setup, files.get("factory"), reel)) as slots:
            rows = LoopRunner(setup, run_seed, files, slots).run(Batch(start, start + setup.group))
        if reel.trouble:
            raise reel.trouble
    return rows


class _Reel:
    """Keeps the first error, which the episode loop would take for a failure of the episode."""

    def __init__(self, video: Video, seed: int, env_id: str) -> None:
        self.seed = seed
        self.trouble: BadInput | None = None
        self._video, self._env_id = video, env_id

    def shoot(self, render: Callable[[], Any], metadata: Mapping[str, Any]) -> None:
        if not self.trouble:
            try:
                self._video.add(render(), metadata.get("render_fps") or _USUAL_RATE)
                return
            except Exception as error:
                cause = f"{type(error).__name__}: {str(error).strip().rstrip('.')}"
                self.trouble = BadInput(f"Cannot film {self._env_id}: {cause}. {_remedy(error)}")
        raise self.trouble


class Camera(gym.Wrapper):
    """The outermost wrapper. An agent's other slots play on unseen."""

    def __init__(self, env: gym.Env, reel: _Reel, mode: str) -> None:
        super().__init__(env)
        self._reel, self._rolling = reel, False
        if env.render_mode != mode:
            # For a factory that takes no arguments. Most environments look at this only when they draw.
            env.unwrapped.render_mode = mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        if seed is not None:  # A reset without one follows a lost life.
            self._rolling = seed == self._reel.seed
        return self._shot(self.env.reset(seed=seed, **({} if options is None else {"options": options})))

    def step(self, action: Any) -> Any:
        return self._shot(self.env.step(action))

    def _shot(self, outcome: Any) -> Any:
        if self._rolling:
            self._reel.shoot(self.env.render, self.unwrapped.metadata)
        return outcome


class _FilmedPool(PooledSlots):
    def __init__(self, spec: EnvSpec, reel: _Reel) -> None:
        super().__init__(spec, 1, render_mode="rgb_array")
        with contextlib.closing(make_env(spec, None)[0]) as twin:
            self._reel, self._metadata = reel, twin.metadata
        if "mujoco" in type(twin.unwrapped).__module__:
            # Without an OpenGL context that it likes, it ends the whole process.
            raise BadInput(f"EnvPool's {spec.id} cannot be filmed. Film a run made without --engine envpool.")

    def reset(self, slots: np.ndarray, seeds: np.ndarray) -> Any:
        return self._shot(super().reset(slots, seeds))

    def step(self, slots: np.ndarray, actions: np.ndarray) -> Any:
        return self._shot(super().step(slots, actions))

    def _shot(self, outcome: Any) -> Any:
        self._reel.shoot(lambda: self.pool.render()[0], self._metadata)
        return outcome


def _filmed_slots(setup: RolloutSpec, factory: Path | None, reel: _Reel) -> Slots:
    """A compiled environment draws nothing, so Gymnasium's stands in for it."""
    if setup.engine == "envpool":
        return _FilmedPool(setup.env, reel)
    mode = _picture_mode(setup.env, factory)
    camera = WrapperSpec(f"{__name__}:Camera", {"reel": reel, "mode": mode})
    spec, count = replace(setup.env, wrappers=[*setup.env.wrappers, camera]), setup.agent_slots or 1
    with contextlib.suppress(BadInput):
        return open_slots(replace(spec, arguments={**spec.arguments, "render_mode": mode}), factory, count)
    return open_slots(spec, factory, count)


def _picture_mode(spec: EnvSpec, factory: Path | None) -> str:
    env, modes = make_env(spec, factory)[0], []
    if isinstance(env, gym.Env):
        modes = [env.render_mode, *env.metadata.get("render_modes", ())]
        env.close()
    for mode in _PICTURE_MODES:
        if mode in modes:
            return mode
    raise BadInput(
        f"{spec.id} cannot draw itself. Add 'rgb_array' to its metadata['render_modes'] and return an image "
        "from render(), or drop --video."
    )


def _remedy(error: Exception) -> str:
    if "pygame" in str(error):
        return f"It needs the 'video' extra. {install_hint('video')}"
    if any(word in f"{type(error).__module__} {error}" for word in ("GL", "mujoco")):
        return "MuJoCo needs OpenGL: install EGL (libegl1), or OSMesa (libosmesa6) and set MUJOCO_GL=osmesa."
    return "Check that render() gives an image in plain Python."
