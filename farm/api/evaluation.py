"""The commands as functions, `farm.Farm` and `farm.load`."""

import contextlib
import functools
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, cast, overload

from msgspec.structs import replace

from farm.api.live_envs import capture_env, moves_channels
from farm.cluster.options import FARM_OPTIONS, ClusterOptions
from farm.errors import BadInput, did_you_mean
from farm.files import expand_home
from farm.inputs.numbers import real_number, whole_number
from farm.inputs.options import options_of, read_keywords
from farm.jobs.check import Check, CheckResult
from farm.jobs.compare.job import Comparison
from farm.jobs.compare.result import ComparisonResult
from farm.jobs.episodes.entrants import Entrants
from farm.jobs.episodes.result import EvaluationResult
from farm.jobs.evaluate import Evaluation
from farm.jobs.job import Job, RunResult, load_job
from farm.jobs.session import Session
from farm.jobs.sweep.job import Sweep
from farm.jobs.sweep.result import SweepResult
from farm.jobs.sweep.settings import SweepSettings
from farm.jobs.tournament.job import Tournament
from farm.jobs.tournament.result import TournamentResult
from farm.jobs.tournament.settings import TournamentSettings
from farm.policies.sources import Policy, capture_policy
from farm.report.progress import Display, TerminalDisplay
from farm.rollout.settings import Settings
from farm.store.folder import RunFolder, require_vacant
from farm.work import FileRef

AnyPath = str | os.PathLike[str]
R = TypeVar("R", bound=RunResult)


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
        return self._run(EvaluationResult, Evaluation.of, policy, env, out, progress, settings)

    def compare(
        self,
        policies: Any = (),
        env: Any = None,
        *,
        race: bool = False,
        pick: Literal["best"] | None = None,
        pick_episodes: int | None = None,
        out: AnyPath | None = None,
        progress: bool = False,
        **settings: Any,
    ) -> ComparisonResult:
        """As `farm.compare`."""
        choosing = None if pick_episodes is None else whole_number(pick_episodes, "pick_episodes")

        def plan(given: list[Policy], asked: Settings, session: Session) -> Comparison:
            entrants = Entrants(given, asked, settings.get("seed") is not None)
            return Comparison.between(entrants, bool(race), session, pick, choosing)

        return self._run(ComparisonResult, plan, policies, env, out, progress, settings)

    def check(
        self,
        policy: Any,
        env: Any = None,
        *,
        against: Any = None,
        tolerance: float | None = None,
        at_least: float | None = None,
        out: AnyPath | None = None,
        progress: bool = False,
        **settings: Any,
    ) -> CheckResult:
        """As `farm.check`."""

        def plan(given: list[Policy], asked: Settings, session: Session) -> Check:
            return Check.of(
                given[0],
                asked,
                session,
                against=None if against is None else given[1],
                tolerance=None if tolerance is None else real_number(tolerance, "tolerance"),
                at_least=None if at_least is None else real_number(at_least, "at_least"),
                seed_is_given=settings.get("seed") is not None,
            )

        if env is None and hasattr(policy, "get_env"):
            env = policy.get_env()
        policies = [policy] if against is None else [policy, against]
        return self._run(CheckResult, plan, policies, env, out, progress, settings)

    def sweep(
        self,
        policy: Any,
        env: Any = None,
        *,
        out: AnyPath | None = None,
        progress: bool = False,
        **settings: Any,
    ) -> SweepResult:
        """As `farm.sweep`."""
        scenarios = settings.pop("scenarios", None)
        own = {name: settings.pop(name) for name in options_of(SweepSettings) if name in settings}
        asked = SweepSettings(**read_keywords(SweepSettings, own, "sweep"), scenarios=scenarios)
        cells = asked.cells()
        make = functools.partial(Sweep.of, cells=cells, breaking_point=asked.breaking_point)
        return self._run(SweepResult, make, policy, env, out, progress, settings)

    def tournament(
        self,
        policies: Any,
        game: Any = None,
        *,
        out: AnyPath | None = None,
        progress: bool = False,
        **settings: Any,
    ) -> TournamentResult:
        """As `farm.tournament`."""
        own = {name: settings.pop(name) for name in options_of(TournamentSettings) if name in settings}
        asked = TournamentSettings(**read_keywords(TournamentSettings, own, "tournament"))
        if "game_args" in settings:
            settings["env_args"] = settings.pop("game_args")
        make = functools.partial(Tournament.of, asked=asked, seed_is_given=settings.get("seed") is not None)
        return self._run(TournamentResult, make, policies, game, out, progress, settings)

    def _run(
        self,
        kind: type[R],
        plan: Callable[[list[Policy], Settings, Session], Job],
        policy: Any,
        env: Any,
        out: AnyPath | None,
        progress: bool,
        settings: Mapping[str, Any],
    ) -> R:
        """Runs the job that `plan` makes of what the command would have been given."""
        folder = None if out is None else expand_home(out)
        with self._turn, tempfile.TemporaryDirectory(prefix="farm-") as scratch:
            if not self._stop.alive:
                raise BadInput("This Farm is closed. Make a new one.")
            if folder:
                require_vacant(folder)
            session = self._session
            session.began, session.folder = time.monotonic(), None
            session.display = _display(progress)
            try:
                job = plan(*read_call(policy, env, settings, Path(scratch), session), session)
                if live := [FileRef.of(path) for path in sorted(Path(scratch).iterdir())]:
                    job = replace(job, kept=[*job.kept_files(), *live])
                result = session.start(job, folder)
            except KeyboardInterrupt as interrupt:
                if session.folder:
                    interrupt.add_note(f"What was finished is saved in {session.folder}, for `farm resume`.")
                raise
            finally:
                session.helper.close()
            for warning in getattr(result, "warnings", ()):
                if warning not in session.display.warned:
                    session.display.warn(warning)
        assert isinstance(result, kind)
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
    with _farm_for(options) as pool:
        return pool.evaluate(policy, env, **options)


def compare(policies: Any = (), env: Any = None, **options: Any) -> ComparisonResult:
    """Rank policies on the same episodes, as `farm compare` does.

    The arguments are those of `evaluate`, and `race`, `pick` and `pick_episodes`. A finished run's folder may
    stand for its policies.
    """
    with _farm_for(options) as pool:
        return pool.compare(policies, env, **options)


def check(policy: Any, env: Any = None, **options: Any) -> CheckResult:
    """Pass or fail a policy, as `farm check` does. Give `against` and `tolerance`, or `at_least`.

    The result has `passed` and `verdict`. A policy that fails raises nothing.
    """
    with _farm_for(options) as pool:
        return pool.check(policy, env, **options)


def sweep(policy: Any, env: Any = None, **options: Any) -> SweepResult:
    """Score policies under many conditions on the same seeds, as `farm sweep` does.

    Give `vary`, such as `{"attr.g": [5, 10, 15], "obs-noise": "0:0.2:5"}`, or `scenarios`, a file or a list
    of mappings. The other arguments are those of `evaluate`, and `breaking_point`.
    """
    with _farm_for(options) as pool:
        return pool.sweep(policy, env, **options)


def tournament(policies: Any, game: Any = None, **options: Any) -> TournamentResult:
    """Rate policies by playing each against every other, as `farm tournament` does.

    `game` is a PettingZoo id, a function that makes a game, or a game to copy. A finished tournament's folder
    may stand among the policies. The options are the command's flags, such as `game_args` and `openings`.
    """
    with _farm_for(options) as pool:
        return pool.tournament(policies, game, **options)


@overload
def load(folder: AnyPath) -> RunResult: ...
@overload
def load(folder: AnyPath, kind: type[R]) -> R: ...
def load(folder: AnyPath, kind: type[RunResult] | None = None) -> RunResult:
    """The result of a stored run, finished or not. With a `kind`, such as `ComparisonResult`, only that."""
    with RunFolder.open(expand_home(folder)) as run:
        result = load_job(run).result(run)
    if kind and not isinstance(result, kind):
        raise BadInput(
            f"{folder} was made by `farm {run.manifest.kind}`, so its result is no {kind.__name__}."
        )
    return cast(RunResult, result)


def _farm_for(options: dict[str, Any]) -> Farm:
    """Takes the farm's own options out of those of a call."""
    return Farm(**{name: options.pop(name) for name in FARM_OPTIONS if name in options})


def _display(progress: bool | Display) -> Display:
    """The stand-ins for SB3 bring their own."""
    if isinstance(progress, Display):
        return progress
    return TerminalDisplay() if progress else Display()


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
    live = capture_env(env, values, scratch, session, for_sb3=all(map(moves_channels, given)))
    values.pop("env_args", None)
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
