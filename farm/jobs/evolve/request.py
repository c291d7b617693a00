"""From what a user asks of an evolution to the job, with every refusal made before any work."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from farm.errors import BadInput
from farm.files import expand_home
from farm.inputs.numbers import real_number, whole_number
from farm.inputs.references import is_reference
from farm.inputs.user_code import shipped_files
from farm.inputs.yaml_files import parse_yaml
from farm.jobs.evolve import scores
from farm.jobs.evolve.architecture import Architecture, read_architecture
from farm.jobs.evolve.job import MOST_GENERATIONS, Evolution
from farm.jobs.evolve.population import MOST_HELD_OUT, Population
from farm.jobs.evolve.search import (
    Goal,
    Objectives,
    PolicyProblem,
    Search,
    VectorProblem,
    names_a_function,
    parse_objectives,
)
from farm.jobs.evolve.variation import Breeder
from farm.jobs.session import Session
from farm.kernels.network import Network
from farm.policies.artifact import KERNEL, PolicyArtifact, TrainingConfig
from farm.policies.cache import POLICY_CACHE
from farm.policies.checkpoints import find_policies
from farm.policies.runtimes import NetworkRuntime
from farm.policies.sources import names_a_file
from farm.rollout.fit import check_fit
from farm.rollout.settings import Settings
from farm.rollout.spec import RolloutSpec
from farm.spaces import Space
from farm.store.columns import decode_columns, encode_columns
from farm.store.folder import RunFolder, is_run_folder
from farm.work import FileRef

MOST_MEMBERS = 5_000
MOST_EPISODES = 10_000
MOST_LAYERS = 16
MOST_GENES = 1_000_000
_LARGEST_BOUND = 1e300
DEFAULT_HIDDEN = [32, 32]
_MEMBERS = PolicyArtifact(name="members", runtime=KERNEL)
DEFAULT_EPISODES = 8
MOST_BYTES = 2**29
"""Of the genomes of a population and its children."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """None leaves a choice to what the run starts from, or to the default."""

    objectives: Objectives
    function: str | None
    bounds: list[tuple[float, float]] | None
    hidden: list[int] | None
    start_from: str | None
    population: int
    offspring: int
    generations: int
    episodes: int | None
    held_out: int
    reference: list[float] | None


@dataclass(frozen=True)
class PolicyOrigin:
    spec: RolloutSpec
    architecture: Architecture
    genomes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    scales: np.ndarray | None = None
    """None for those of a new network."""
    scalings: bytes | None = None


@dataclass(frozen=True)
class EarlierRun:
    search: Search
    genomes: np.ndarray
    """Its population, the best first."""
    files: dict[str, bytes]


def read_request(flags: dict[str, Any]) -> Request:
    for name, least, most in (
        ("population", 2, MOST_MEMBERS),
        ("offspring", 1, MOST_MEMBERS),
        ("generations", 1, MOST_GENERATIONS),
        ("episodes", 1, MOST_EPISODES),
        ("held_out", 2, MOST_HELD_OUT),
    ):
        if flags[name] is not None and not least <= flags[name] <= most:
            raise BadInput(
                f"--{name.replace('_', '-')} must be from {least} to {most:,}, not {flags[name]:,}."
            )
    _check_kind(flags)
    objectives = _objectives(flags)
    return Request(
        objectives=objectives,
        function=flags["function"],
        bounds=None if flags["bounds"] is None else _bounds(_structured(flags["bounds"], "--bounds")),
        hidden=None if flags["hidden"] is None else _hidden(flags["hidden"]),
        start_from=flags["start_from"],
        population=flags["population"],
        offspring=flags["offspring"] or flags["population"],
        generations=flags["generations"],
        episodes=flags["episodes"],
        held_out=flags["held_out"],
        reference=None if flags["reference"] is None else _reference(flags["reference"], objectives),
    )


def _check_kind(flags: dict[str, Any]) -> None:
    function = flags["function"]
    if not (function or flags["env"] or flags["start_from"]):
        raise BadInput(
            "There is nothing to evolve. Give --config FILE, or one of --env, --function and --start-from."
        )
    if not function:
        if flags["bounds"] is not None:
            raise BadInput("bounds are for a function's vector. Name the function, or drop them.")
        return
    if not is_reference(function):
        raise BadInput(f"function must be module:name, such as problems:zdt1, not {function!r}.")
    if flags["bounds"] is None:
        raise BadInput("A function needs bounds: [[low, high], ...], with a pair for each variable.")
    for name in ("env", "env_args", "wrappers", "hidden", "frame_stack", "normalize", "max_steps"):
        if flags[name] not in (None, ()):
            raise BadInput(
                f"{name} is for policies, and this run evolves a function's vector. Drop one of them."
            )


def _objectives(flags: dict[str, Any]) -> Objectives:
    if not 0 <= flags["epsilon"] < math.inf:
        raise BadInput(f"--epsilon must be 0 or more, not {flags['epsilon']}.")
    if flags["objectives"] is not None:
        return Objectives(
            parse_objectives(_structured(flags["objectives"], "--objectives")), flags["epsilon"]
        )
    if flags["function"]:
        raise BadInput("A function needs objectives, such as [minimize: cost], that name keys of its result.")
    return Objectives([[Goal("maximize", "return")]], flags["epsilon"])


def _structured(given: Any, what: str) -> Any:
    """A flag holds on one line what a config file holds."""
    return parse_yaml(given, what) if isinstance(given, str) else given


def _listed(given: Any) -> list[Any]:
    """From `[32, 32]`, `32,32` or `32`."""
    if isinstance(given, str):
        return re.findall(r"[^][,\s]+", given)
    return given if isinstance(given, list) else [given]


def _hidden(given: Any) -> list[int]:
    widths = [whole_number(width, "Each width in hidden") for width in _listed(given)]
    if len(widths) > MOST_LAYERS or min(widths, default=1) < 1:
        raise BadInput(
            f"hidden lists up to {MOST_LAYERS} widths of 1 or more, such as [32, 32], not {given!r:.80}."
        )
    return widths


def _bounds(given: Any) -> list[tuple[float, float]]:
    if not isinstance(given, list) or not given:
        raise BadInput(
            f"bounds must be [[low, high], ...], with a pair for each variable, not {given!r:.80}."
        )
    bounds = []
    for index, pair in enumerate(given):
        if not isinstance(pair, list) or len(pair) != 2:
            raise BadInput(
                f"bounds[{index}] must be [low, high], not {pair!r:.80}. Give a pair for each variable."
            )
        low, high = (real_number(end, f"Each end of bounds[{index}]") for end in pair)
        if not -_LARGEST_BOUND <= low < high <= _LARGEST_BOUND:
            raise BadInput(
                f"bounds[{index}] is {pair}. Both ends must be finite, and low must be below high."
            )
        bounds.append((low, high))
    return bounds


def _reference(given: Any, objectives: Objectives) -> list[float]:
    point = [real_number(value, "Each value of reference") for value in _listed(given)]
    if len(point) != len(objectives.goals) or not all(map(math.isfinite, point)):
        raise BadInput(
            f"reference needs a finite number for each objective, {len(objectives.goals)} in all, "
            f"not {given!r:.80}."
        )
    return point


def plan_evolution(request: Request, settings: Settings, session: Session) -> Evolution:
    shipped = shipped_files(settings.ship)
    plan = _plan_vectors if request.function else _plan_policies
    job = Evolution(
        **plan(request, settings, session),
        generations=request.generations,
        held_out=request.held_out,
        reference=request.reference,
        start_from=request.start_from,
        shipped=shipped,
    )
    return job.resized(request.generations)


def _plan_policies(request: Request, settings: Settings, session: Session) -> dict[str, Any]:
    start = _policy_origin(request, settings, session)
    spec = start.spec
    architecture = start.architecture
    names = request.objectives.names
    architecture.check(spec.env.id)
    if request.hidden not in (None, architecture.hidden):
        raise BadInput(
            f"hidden is {request.hidden}, but {request.start_from} has {architecture.hidden}. Drop hidden."
        )
    _check_size(request, architecture.size, np.float32)
    # The run keeps the weights and statistics themselves, so it does not depend on the files they came from.
    policy = replace(_MEMBERS, uses_masks=architecture.algorithm == "MaskablePPO")
    members = session.planner.place(replace(spec, policy=policy, deterministic=True), settings)
    problem = PolicyProblem(spec=members, architecture=architecture)
    scales = architecture.fresh_scales() if start.scales is None else start.scales
    files = {"origin": _origin_file(genomes=start.genomes[: request.population], scales=scales)}
    if start.scalings:
        files["scalings"] = POLICY_CACHE.keep(start.scalings, ".scalings")
    search = _search(request, settings, problem)
    functions = [name for name in names if names_a_function(name)]
    code = scores.load_functions(session.helper, functions, problem.spec.env.imports)
    problem = scores.with_scores(session.helper, problem, names, _paths(files), _probes(search, files))
    if problem.spec.info.vector:
        raise BadInput(
            "Evolution cannot use a vector environment. Give a function that makes one environment."
        )
    # Scores from infos may rule out the back end that was first choice without them.
    problem = replace(problem, spec=session.planner.place(problem.spec, settings))
    return {
        "search": replace(search, problem=problem),
        "files": files,
        "code": members.code | code,
        "warnings": members.warnings,
    }


def _policy_origin(request: Request, settings: Settings, session: Session) -> PolicyOrigin:
    if not request.start_from:
        return _from_random(request.hidden, settings, session)
    if is_run_folder(path := expand_home(request.start_from)):
        return _from_run(path, settings, session)
    return _from_policy(request.start_from, settings, session)


def _plan_vectors(request: Request, settings: Settings, session: Session) -> dict[str, Any]:
    assert request.function and request.bounds
    _check_size(request, len(request.bounds), np.float64)
    files = {"origin": _origin_file(genomes=_earlier_vectors(request)[: request.population])}
    problem = VectorProblem(
        function=request.function,
        bounds=request.bounds,
        imports=list(settings.imports),
        timeout=settings.episode_timeout,
    )
    search = _search(request, settings, problem)
    code = scores.load_functions(session.helper, [problem.function], problem.imports)
    probed = scores.check_function(session.helper, problem, request.objectives.names, _probes(search, files))
    noisy = probed.noisy or (request.episodes or 1) > 1
    warning = (
        f"{problem.function} is not reproducible: the same vector and seed gave different scores. "
        "Results will change from run to run. Draw from the global np.random, which farm seeds for each call."
    )
    return {
        "search": replace(
            search,
            problem=replace(problem, noisy=noisy, repeats=probed.repeats),
            episodes=search.episodes if noisy else 1,
        ),
        "files": files,
        "code": code,
        "warnings": [] if probed.repeats else [warning],
    }


def _earlier_vectors(request: Request) -> np.ndarray:
    if not request.start_from:
        return np.zeros(0)
    earlier = _read_earlier(expand_home(request.start_from))
    bounds = np.array(request.bounds)
    if not isinstance(earlier.search.problem, VectorProblem) or earlier.genomes.shape[1] != len(bounds):
        raise BadInput(
            f"{request.start_from} did not evolve vectors of {len(bounds):,} variables. "
            "Start from a run that did, or drop start_from."
        )
    return np.clip(earlier.genomes, bounds[:, 0], bounds[:, 1])


def _search(request: Request, settings: Settings, problem: PolicyProblem | VectorProblem) -> Search:
    return Search(
        problem=problem,
        objectives=request.objectives,
        population=request.population,
        offspring=request.offspring,
        episodes=request.episodes or DEFAULT_EPISODES,
        seed=settings.seed,
    )


def _check_size(request: Request, genes: int, dtype: type) -> None:
    size = (request.population + request.offspring) * genes * np.dtype(dtype).itemsize
    if genes > MOST_GENES or size > MOST_BYTES:
        raise BadInput(
            f"A member has {genes:,} values, and a generation would take {size >> 20:,} MB. The limits are "
            f"{MOST_GENES:,} values and {MOST_BYTES >> 20} MB. Use smaller members, or fewer."
        )


def _origin_file(**arrays: np.ndarray) -> FileRef:
    return POLICY_CACHE.keep(encode_columns(dict(arrays)), ".origin")


def _paths(files: dict[str, FileRef]) -> dict[str, Path]:
    return {key: Path(file.path) for key, file in files.items()}


def _probes(search: Search, files: dict[str, FileRef]) -> np.ndarray:
    return Breeder(search, _paths(files)).genomes(np.arange(scores.PROBED_MEMBERS), {})


def _read_earlier(path: Path) -> EarlierRun:
    with RunFolder.open(path) as run:
        population = Population.load(run.results) if run.manifest.kind == "evolve" else None
        if population is None:
            raise BadInput(f"{path} holds no evolved population. Start from a `farm evolve` run or a policy.")
        try:
            search = msgspec.convert(run.manifest.job["search"], Search)
            kept = msgspec.convert(run.manifest.job["files"], dict[str, FileRef])
            files = {key: Path(run.locate(file).path).read_bytes() for key, file in kept.items()}
        except (KeyError, msgspec.ValidationError, OSError) as error:
            raise BadInput(f"{path} is damaged ({error}). Restore it, or start from another run.") from error
    return EarlierRun(search, population.genomes[np.lexsort([-population.room, population.fronts])], files)


def _from_random(hidden: list[int] | None, settings: Settings, session: Session) -> PolicyOrigin:
    spec = _plan_members(TrainingConfig(), settings, session)
    info = spec.info
    masked = info.has_masks and info.actions.kind in ("Discrete", "MultiDiscrete")
    architecture = Architecture(
        observations=_stacked(info.observations, spec.frame_stack),
        actions=info.actions,
        hidden=DEFAULT_HIDDEN if hidden is None else hidden,
        algorithm="MaskablePPO" if masked else "PPO",
    )
    return PolicyOrigin(spec, architecture)


def _from_policy(path: str, settings: Settings, session: Session) -> PolicyOrigin:
    if not names_a_file(path):
        raise BadInput(f"start_from must be an SB3 zip, an RL Zoo folder or an earlier run, not {path!r}.")
    if len(found := find_policies([path], None, settings.normalize)) > 1:
        raise BadInput(f"start_from: {path} holds {len(found)} policies. Name one, such as {found[0].path}.")
    (spec,) = session.planner.plan([path], settings)
    policy = spec.policy
    if not isinstance(spec.runtime, NetworkRuntime):
        raise BadInput(
            f"{policy.name} cannot be evolved, since {policy.why_not_kernel}. Start from a plain MlpPolicy, "
            "or from random weights."
        )
    files = {key: Path(file.path) for key, file in spec.files(session.helper).items()}
    network = Network.load(files["network"])
    if not network.is_dense:
        raise BadInput(
            f"{policy.name} cannot be evolved, since it is not a plain chain of dense layers. Start from a "
            "plain MlpPolicy, or from random weights."
        )
    architecture, genome = read_architecture(network, policy.algorithm, policy.name)
    scalings = files["scalings"].read_bytes() if "scalings" in files else None
    return PolicyOrigin(spec, architecture, genome[None], architecture.trained_scales(genome), scalings)


def _from_run(path: Path, settings: Settings, session: Session) -> PolicyOrigin:
    earlier = _read_earlier(path)
    if not isinstance(problem := earlier.search.problem, PolicyProblem):
        raise BadInput(f"{path} evolved a function's vectors. Give its function and bounds too.")
    env = problem.spec.env
    architecture = problem.architecture
    training = TrainingConfig(
        env_id=env.id,
        env_args=env.arguments if settings.env in (None, env.id) else {},
        imports=env.imports,
        wrappers=env.wrappers,
        vec_wrappers=env.vec_wrappers,
        frame_stack=problem.spec.frame_stack,
    )
    spec = _plan_members(training, settings, session)
    scalings = earlier.files.get("scalings")
    wanted = (architecture.observations, architecture.actions)
    given = (spec.info.observations, spec.info.actions)
    warnings = check_fit(str(path), spec.env.id, wanted, given, spec.frame_stack, scalings is not None)
    spec = spec.warning(*warnings)
    scales = np.asarray(decode_columns(earlier.files["origin"])["scales"])
    return PolicyOrigin(spec, architecture, earlier.genomes, scales, scalings)


def _plan_members(training: TrainingConfig, settings: Settings, session: Session) -> RolloutSpec:
    if settings.normalize:
        raise BadInput("--normalize gives the statistics of a trained policy. Name it with --start-from.")
    env, info = session.planner.environment(_MEMBERS.name, training, settings)
    return session.planner.match(_MEMBERS, env, info, training, settings)


def _stacked(space: Space, frames: int) -> Space:
    if frames > 1 and (space.kind, len(space.shape)) != ("Box", 1):
        raise BadInput(f"Evolution stacks only flat Box observations, not {space}. Drop --frame-stack.")
    return space.stacked(frames)
