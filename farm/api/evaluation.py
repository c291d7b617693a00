"""`farm.evaluate`, `farm.Farm` and `farm.load`."""

import contextlib
import functools
import inspect
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from farm.api.live_envs import capture_env
from farm.cluster.options import ClusterOptions
from farm.errors import BadInput, did_you_mean
from farm.files import expand_home
from farm.inputs.options import options_of, read_keywords
from farm.jobs.episodes.result import EvaluationResult
from farm.jobs.evaluate import Evaluation
from farm.jobs.job import Job, load_job
from farm.jobs.session import Session
from farm.jobs.sweep.settings import SweepSettings
from farm.policies.sources import Policy, capture_policy
from farm.report.progress import Display, TerminalDisplay
from farm.rollout.settings import Settings
from farm.store.folder import RunFolder, require_vacant
from farm.work import FileRef

if TYPE_CHECKING:
    from farm.jobs.sweep.result import SweepResult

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
        return self._play(Evaluation.of, policy, env, settings, out, progress)

    def sweep(
        self,
        policy: Any,
        env: Any = None,
        *,
        out: AnyPath | None = None,
        progress: bool = False,
        **settings: Any,
    ) -> "SweepResult":
        """As `farm.sweep`."""
        from farm.jobs.sweep.job import Sweep

        scenarios = settings.pop("scenarios", None)
        own = {name: settings.pop(name) for name in options_of(SweepSettings) if name in settings}
        asked = SweepSettings(**read_keywords(SweepSettings, own, "sweep"), scenarios=scenarios)
        cells = asked.cells()
        make = functools.partial(Sweep.of, cells=cells, breaking_point=asked.breaking_point)
        return self._play(make, policy, env, settings, out, progress)

    def _play(
        self,
        make: Callable[..., Job],
        policy: Any,
        env: Any,
        settings: Mapping[str, Any],
        out: AnyPath | None,
        progress: bool,
    ) -> Any:
        folder = None if out is None else expand_home(out)
        with self._turn, tempfile.TemporaryDirectory(prefix="farm-") as scratch:
            if not self._stop.alive:
                raise BadInput("This Farm is closed. Make a new one.")
            if folder:
                require_vacant(folder)
            session = self._session
            session.began, session.folder = time.monotonic(), None
            session.display = TerminalDisplay() if progress else Display()
            try:
                policies, asked = read_call(policy, env, settings, Path(scratch), session)
                kept = [FileRef.of(path) for path in sorted(Path(scratch).iterdir())]
                result: Any = session.start(make(policies, asked, session, kept), folder)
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


def sweep(policy: Any, env: Any = None, **options: Any) -> "SweepResult":
    """Score policies under many conditions on the same seeds, as `farm sweep` does.

    Give `vary`, such as `{"attr.g": [5, 10, 15], "obs-noise": "0:0.2:5"}`, or `scenarios`, a file or a list
    of mappings. The other arguments are those of `evaluate`, and `breaking_point`.
    """
    with Farm(**{name: options.pop(name) for name in FARM_OPTIONS if name in options}) as pool:
        return pool.sweep(policy, env, **options)


def load(folder: AnyPath) -> Any:
    """The result of a stored run, finished or not. For an evaluation, what `evaluate` returned."""
    with RunFolder.open(expand_home(folder)) as run:
        return load_job(run).result(run)


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of a call, as fields of `Settings`."""
    return read_keywords(Settings, options, "evaluate")


def read_call(
    policy: Any, env: Any, options: Mapping[str, Any], scratch: Path, session: Session
) -> tuple[list[Policy], Settings]:
    """What the command would have been given. Live objects are saved in `scratch`."""
    values = checked_options(options)
    given = list(policy) if isinstance(policy, list | tuple) else [policy]
    if env is None and len(given) == 1 and hasattr(given[0], "get_env"):
        env = given[0].get_env()
    live = capture_env(env, values.pop("env_args", {}), values.get("imports", []), scratch, session)
    normalize = values.pop("normalize", None) or live.vec_normalize
    policies = [capture_policy(each, scratch, normalize) for each in given]
    seats = values.get("seats", {})
    values["seats"] = {agent: capture_policy(each, scratch, None) for agent, each in seats.items()}
    values.setdefault("frame_stack", live.frame_stack)
    settings = Settings(
        **values,
        env=live.id,
        factory=live.factory,
        env_args=live.arguments,
        normalize=_statistics_path(normalize, scratch),
    )
    return policies, settings


def _statistics_path(normalize: Any, scratch: Path) -> str | None:
    if normalize is None or isinstance(normalize, str | os.PathLike):
        return None if normalize is None else os.fspath(normalize)
    normalize.save(path := str(scratch / "vecnormalize.pkl"))
    return path
