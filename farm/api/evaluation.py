"""`farm.evaluate`, `farm.Farm` and `farm.load`."""

import contextlib
import dataclasses
import inspect
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from farm.api.live_envs import capture_env
from farm.cluster.options import ClusterOptions
from farm.errors import BadInput, did_you_mean
from farm.inputs.numbers import real_number, whole_number
from farm.inputs.user_code import save_pickled
from farm.inputs.wrappers import parse_wrapper
from farm.jobs.episodes.job import Evaluation
from farm.jobs.episodes.result import EvaluationResult
from farm.jobs.job import load_job
from farm.jobs.session import Session
from farm.policies.artifact import PolicyArtifact
from farm.policies.checkpoints import FoundPolicy
from farm.policies.preparing import snapshot_model
from farm.report.progress import Display, TerminalDisplay
from farm.rollout.planner import Policy
from farm.rollout.settings import Settings
from farm.store.folder import RunFolder, require_vacant
from farm.work import FileRef

FARM_OPTIONS = tuple(inspect.signature(ClusterOptions.parse).parameters)

AnyPath = str | os.PathLike[str]


class Farm:
    """Workers that stay warm between calls.

    The options are the farm's flags: `workers`, `device`, `workers_per_gpu`, `hosts`, `ssh_config`,
    `remote_python`, `listen`, `key_file`, `launcher`, `jobs`, `launcher_args` and `strict`.
    """

    def __init__(self, **options: Any) -> None:
        for name in options.keys() - set(FARM_OPTIONS):
            raise BadInput(f"Farm has no option {name!r}.{did_you_mean(name, FARM_OPTIONS)}")
        self._session = Session(ClusterOptions.parse(**options), Display(), Evaluation.preload)
        self._turn = threading.Lock()
        running = contextlib.ExitStack()
        running.enter_context(self._session)
        self._stop = weakref.finalize(self, running.close)

    def evaluate(
        self,
        policy: Any,
        env: Any = None,
        *,
        out: AnyPath | None = None,
        progress: bool = False,
        **settings: Any,
    ) -> EvaluationResult:
        """As `farm.evaluate`. Calls from several threads take turns."""
        folder = None if out is None else Path(out).expanduser()
        with self._turn, tempfile.TemporaryDirectory(prefix="farm-") as scratch:
            if not self._stop.alive:
                raise BadInput("This Farm is closed. Make a new one.")
            if folder:
                require_vacant(folder)
            session = self._session
            session.began, session.folder = time.monotonic(), None
            session.display = TerminalDisplay() if progress else Display()
            try:
                request = build_request(policy, env, settings, Path(scratch), session)
                job = Evaluation.of(request.policies, request.settings, session, request.kept)
                result = cast(EvaluationResult, session.start(job, folder))
            except KeyboardInterrupt as interrupt:
                if session.folder:
                    interrupt.add_note(f"What was finished is saved in {session.folder}, for `farm resume`.")
                raise
            finally:
                session.helper.close()
            for warning in result.warnings:
                if warning not in session.display.warned:
                    session.display.warn(warning)
        return result

    def close(self) -> None:
        self._stop()

    def __enter__(self) -> "Farm":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def evaluate(policy: Any, env: Any = None, **options: Any) -> EvaluationResult:
    """Run episodes of a policy, and give the rows that `farm eval` would.

    `policy` is what the command takes, a live SB3 model, an agent class, or a list of these. `env` is a
    Gymnasium id, a function that makes an environment, or an environment to copy. The options are the
    command's flags, such as `episodes`, `seed`, `deterministic`, `out` and `workers`.
    """
    with Farm(**{name: options.pop(name) for name in FARM_OPTIONS if name in options}) as pool:
        return pool.evaluate(policy, env, **options)


def load(folder: AnyPath) -> Any:
    """The result of a stored run, finished or not. For an evaluation, what `evaluate` returned."""
    with RunFolder.open(Path(folder).expanduser()) as run:
        return load_job(run).result(run)


_KNOWN = ({each.name for each in dataclasses.fields(Settings)} - {"env", "factory"}) | {"stochastic"}
_WHOLE = ("episodes", "seed", "max_steps", "frame_stack", "num_envs")
_REAL = ("episode_timeout", "failed_return", "precision")
_SWITCHES = ("deterministic", "stochastic", "seed_globals", "fresh_envs")
_LISTS = ("metrics", "by", "imports", "ship", "wrappers")


@dataclasses.dataclass(frozen=True)
class Request:
    policies: list[Policy]
    settings: Settings
    kept: list[FileRef]
    """Snapshots and pickles, which the run folder keeps."""


def build_request(
    policy: Any, env: Any, options: Mapping[str, Any], scratch: Path, session: Session
) -> Request:
    values = checked_options(options)
    given = list(policy) if isinstance(policy, list | tuple) else [policy]
    if env is None and len(given) == 1 and hasattr(given[0], "get_env"):
        env = given[0].get_env()
    live = capture_env(env, values.pop("env_args", {}), values.get("imports", []), scratch, session)
    normalize = values.pop("normalize", None) or live.vec_normalize
    policies = [_capture_policy(each, normalize, scratch) for each in given]
    values.setdefault("frame_stack", live.frame_stack)
    settings = Settings(
        **values,
        env=live.id,
        factory=live.factory,
        env_args=live.arguments,
        normalize=_statistics_path(normalize, scratch),
    )
    return Request(policies, settings, [FileRef.of(path) for path in sorted(scratch.iterdir())])


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    for name in options.keys() - _KNOWN:
        raise BadInput(f"evaluate has no option {name!r}.{did_you_mean(name, _KNOWN)}")
    values = {name: value for name, value in options.items() if value is not None}
    for name, value in values.items():
        if name in _WHOLE + _REAL:
            values[name] = (whole_number if name in _WHOLE else real_number)(value, name)
        elif name in _LISTS:
            listed = value if isinstance(value, list | tuple) else [value]
            values[name] = [
                parse_wrapper(each) if name == "wrappers" else _text(each, name) for each in listed
            ]
        elif name in _SWITCHES:
            if value not in (True, False):
                raise BadInput(f"{name} must be True or False, not {value!r:.60}.")
            values[name] = bool(value)
        elif name == "env_args" and not isinstance(value, Mapping):
            raise BadInput(f"env_args must be a mapping, such as {{'g': 9.81}}, not {value!r:.60}.")
        elif name == "normalize" and not (isinstance(value, str | os.PathLike) or hasattr(value, "norm_obs")):
            raise BadInput(f"normalize must be a VecNormalize, its file or 'none', not {value!r:.60}.")
    if "stochastic" in values:
        deterministic = not values.pop("stochastic")
        if values.setdefault("deterministic", deterministic) != deterministic:
            raise BadInput("deterministic and stochastic contradict each other. Give one.")
    return values


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise BadInput(f"{name} must be a name or a list of names, not {value!r:.60}.")
    return os.fspath(value)


def _capture_policy(policy: Any, normalize: Any, scratch: Path) -> Policy:
    if isinstance(policy, str | os.PathLike):
        return os.fspath(policy)
    if isinstance(policy, FoundPolicy):
        return policy
    if hasattr(policy, "batched_step"):
        if not isinstance(policy, type):
            raise BadInput(
                "Give the agent's class, not an instance: each group of episodes gets a fresh one."
            )
        source = save_pickled(policy, scratch, "The agent")
        return PolicyArtifact(name=policy.__name__, kind="agent", algorithm=policy.__name__, source=source)
    return snapshot_model(policy, scratch, type(policy).__name__, normalize)


def _statistics_path(normalize: Any, scratch: Path) -> str | None:
    if normalize is None or isinstance(normalize, str | os.PathLike):
        return None if normalize is None else os.fspath(normalize)
    normalize.save(path := str(scratch / "vecnormalize.pkl"))
    return path
