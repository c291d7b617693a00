"""From what the user asked to a `RolloutSpec` for each policy, with every refusal made before any work."""

import dataclasses
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from farm.envs.backends import BACKENDS
from farm.envs.conditions import Checked, Conditions, with_conditions
from farm.envs.info import EnvInfoCache
from farm.envs.spec import DEFAULT_MAX_STEPS, EnvInfo, EnvSpec, VectorInfo
from farm.errors import BadInput
from farm.helper import Helper
from farm.inputs.references import is_reference
from farm.policies.artifact import FoundPolicy, PolicyArtifact, StatisticsChoice, TrainingConfig
from farm.policies.formats import FORMATS
from farm.policies.sources import Policy, check_reading_flags, locate_policies, prepare_policy
from farm.rollout.fit import check_fit
from farm.rollout.remedies import RESIDUE, mend, other_warnings, with_one_slot
from farm.rollout.seats import SeatPlanner
from farm.rollout.settings import Settings
from farm.rollout.spec import RolloutSpec
from farm.rollout.unused_flags import with_unused_flags

_MOST_REFUSALS = 10
_DECISIONS_PER_STEP = 100


class Planner:
    """Matches policies, environments and back ends by what each declares. Every job that plays uses it."""

    def __init__(self, helper: Helper, wants_gpu: bool = False) -> None:
        self.helper = helper
        self._wants_gpu = wants_gpu
        self.infos = EnvInfoCache(helper)
        self._checked: dict[bytes, Checked] = {}

    def plan(self, policies: Sequence[Policy], settings: Settings) -> list[RolloutSpec]:
        """A spec for each policy, or for each model of a folder."""
        if settings.seats and not policies:
            (_, first), *others = settings.seats.items()
            return self.plan([first], dataclasses.replace(settings, seats=dict(others)))
        if not policies:
            raise BadInput(
                "No policy was given. Name a policy's file, a folder of them, `random` or module:name."
            )
        if settings.kernel == "auto":
            settings = dataclasses.replace(settings, kernel="small" if self._wants_gpu else "all")
        self._checked = {}
        found = list(
            locate_policies(
                policies, settings.checkpoints, settings.normalize, settings.loader, bool(settings.seats)
            )
        )
        trained = [each.training for each in found if each.training]
        specs, refusals = [], {}
        for each in found:
            try:
                specs.append(self._plan_one(each, each.training or _shared_training(each, trained), settings))
            except BadInput as error:
                if len(found) == 1:
                    raise
                refusals[each.name] = str(error)
                if len(refusals) == _MOST_REFUSALS:
                    break
        if refusals:
            raise _refusal(refusals, len(specs))
        playing = [each.policy for spec in specs for each in (spec, *(seat.spec for seat in spec.seats))]
        check_reading_flags(playing, settings.loader, settings.policy_output)
        return with_unused_flags(specs, policies, settings)

    def environment(self, name: str, training: TrainingConfig, settings: Settings) -> tuple[EnvSpec, EnvInfo]:
        """The environment that the policy of this name is to play."""
        env_id = settings.env or training.env_id
        if not env_id:
            raise BadInput(f"{name} does not say which environment it is for. Name one with --env.")
        env = EnvSpec(
            id=env_id,
            arguments={**training.env_args, **settings.env_args},
            factory=settings.factory,
            imports=list(dict.fromkeys([*settings.imports, *training.imports])),
            wrappers=[
                *training.wrappers,
                *(each for each in settings.wrappers if each not in training.wrappers),
            ],
            vec_wrappers=training.vec_wrappers,
            monitored=bool(training.wrappers or training.vec_wrappers or not settings.wrappers),
            seed_globals=settings.seed_globals,
            fresh=settings.fresh_envs,
        )
        # First, since it names the nearest thing to a condition that does not exist.
        if settings.set and self.check_conditions(env, [settings.set], is_sweep=False).leaks:
            env = replace(env, fresh=not settings.in_order)
        return self.examine(with_conditions(env, settings.set, settings.max_steps), settings)

    def check_conditions(self, env: EnvSpec, cells: Sequence[Conditions], *, is_sweep: bool) -> Checked:
        """Refuses conditions that the environment cannot take. Policies on one environment share this."""
        key = msgspec.msgpack.encode([env, cells, is_sweep])
        if key not in self._checked:
            function = "farm.envs.condition_check:check_conditions"
            self._checked = {key: self.helper.call(function, env, cells, is_sweep)}
        return self._checked[key]

    def match(
        self,
        policy: PolicyArtifact,
        env: EnvSpec,
        info: EnvInfo,
        training: TrainingConfig,
        settings: Settings,
    ) -> RolloutSpec:
        """A policy on an environment, if it fits, with no back end yet."""
        if info.game:
            raise BadInput(f"{env.id} is a PettingZoo game. Play it with farm eval, compare or tournament.")
        spec = RolloutSpec(
            policy=policy,
            env=env,
            info=info,
            deterministic=training.deterministic
            if settings.deterministic is None
            else settings.deterministic,
            max_steps=min(filter(None, (settings.max_steps, info.time_limit)), default=DEFAULT_MAX_STEPS),
            most_decisions=_most_decisions(info, settings.max_steps),
            frame_stack=settings.frame_stack or training.frame_stack,
            episode_timeout=settings.episode_timeout,
            metrics=list(dict.fromkeys(settings.metrics)),
            slices=list(dict.fromkeys(settings.by)),
            num_envs=1 if settings.in_order else settings.num_envs,
            in_order=settings.in_order,
            verify=settings.verify,
        )
        if policy.format:
            spec = FORMATS[policy.format].adapt(spec, settings, self.helper)
        if self._wants_gpu and (why := spec.runtime.why_not_on_gpu(self.helper)):
            spec = replace(spec, policy=replace(spec.policy, why_on_cpu=why))
        if spec.in_order:
            spec = with_one_slot(spec)
        if info.flaw:
            spec = mend(spec, info.flaw)
        policy = spec.policy
        spec = spec.warning(*(f"{policy.name}: {text}" for text in policy.warnings))
        if policy.observations and policy.actions:
            wanted, given = (policy.observations, policy.actions), (info.observations, info.actions)
            is_normalised = policy.statistics is not None
            spec = spec.warning(
                *check_fit(policy.name, env.id, wanted, given, spec.frame_stack, is_normalised)
            )
        return spec.warning(*_env_warnings(spec, settings.max_steps), *_score_warnings(spec, training))

    def place(self, spec: RolloutSpec, settings: Settings) -> RolloutSpec:
        """With the first back end that can run it, and after that the others that give the same bits."""
        if settings.engine == "auto":
            candidates = [name for name in BACKENDS if BACKENDS[name].automatic]
        else:
            candidates = [settings.engine]
        first = next((name for name in candidates if not _obstacle(name, spec)), None)
        if first is None:
            raise BadInput(_obstacle(candidates[-1], spec))
        names = list(BACKENDS)
        alike = [
            name
            for name in names[names.index(first) + 1 :]
            if BACKENDS[name].engine == BACKENDS[first].engine
            and BACKENDS[name].automatic
            and not BACKENDS[name].starts_late
        ]
        spec = replace(spec, backends=[first, *(name for name in alike if not _obstacle(name, spec))])
        for name in candidates[: candidates.index(first)]:
            if BACKENDS[name].compiles:
                spec = replace(spec, why_not_compiled=BACKENDS[name].obstacle(spec) or "")
        return self._with_outside_parts(BACKENDS[first].adapt(spec, self.helper))

    def _with_outside_parts(self, spec: RolloutSpec) -> RolloutSpec:
        """A format, runtime or back end from outside farm travels to hosts as the user's code does."""
        parts = (spec.policy.format, spec.policy.runtime, *spec.backends)
        if not (modules := [part.partition(":")[0] for part in parts if is_reference(part)]):
            return spec
        code = self.helper.call("farm.inputs.user_code:import_own_code", modules)
        return replace(spec, info=replace(spec.info, code=spec.info.code | code))

    def _plan_one(self, found: FoundPolicy, training: TrainingConfig, settings: Settings) -> RolloutSpec:
        training = replace(training, frame_stack=settings.frame_stack or training.frame_stack)
        env, info = self.environment(found.name, training, settings)
        if info.vector:
            found, training = _without_doubles(found, training, info.vector, settings)
        policy = prepare_policy(
            dataclasses.replace(found, training=training, kernel=settings.kernel), self.helper, env.imports
        )
        if info.game:
            return self.place(SeatPlanner(self, env, info, settings).plan(policy, training), settings)
        if settings.seats or settings.openings:
            raise BadInput(f"--seat and --openings are for PettingZoo games, and {env.id} is not one.")
        spec = self.match(policy, env, info, training, settings)
        if settings.set:
            checked = self.check_conditions(
                replace(env, conditions={}, max_steps=None), [settings.set], is_sweep=False
            )
            spec = spec.warning(*checked.warnings(env.id, checked.inert))
            if checked.moves_time_limit:
                spec = replace(spec, max_steps=settings.max_steps or DEFAULT_MAX_STEPS)
        return self.place(spec, settings)

    def examine(self, env: EnvSpec, settings: Settings) -> tuple[EnvSpec, EnvInfo]:
        """What making and trying it shows. It is changed if that is how to get a plain loop's rows."""
        info = self.infos.get(env, settings.max_steps, settings.episode_timeout, settings.verify != 0)
        if info.stock_match and info.reproducible:
            return self.examine(with_conditions(info.stock_match, env.conditions, env.max_steps), settings)
        if info.stock and info.flaw in RESIDUE and not settings.in_order:
            # In the user's own code it may be meant, as a curriculum is. In a stock simulator it is residue.
            env = replace(env, fresh=True)
            info = self.infos.get(env, settings.max_steps, settings.episode_timeout, settings.verify != 0)
        return env, info


def _obstacle(name: str, spec: RolloutSpec) -> str | None:
    backend = BACKENDS[name]
    if spec.seats and not backend.runner:
        return f"{spec.env.id} is a PettingZoo game, which cannot run on {backend.title}. Drop --engine."
    if spec.env.conditions and not backend.takes_conditions:
        return f"{backend.title} runs only the stock environment, with no conditions. Drop --engine."
    if spec.in_order and not backend.keeps_instances:
        return f"{backend.title} keeps no instance between episodes, as --in-order needs. Drop --engine."
    return backend.obstacle(spec)


def _without_doubles(
    found: FoundPolicy, training: TrainingConfig, vector: VectorInfo, settings: Settings
) -> tuple[FoundPolicy, TrainingConfig]:
    """What a vector environment does to observations itself, farm must not do again."""
    if vector.normalizes:
        if (settings.normalize or "none").lower() != "none":
            raise BadInput("The vector environment has a VecNormalize of its own. Drop --normalize.")
        found = dataclasses.replace(found, statistics=StatisticsChoice())
    if vector.stacks_frames:
        if (settings.frame_stack or 1) > 1:
            raise BadInput("The vector environment has a VecFrameStack of its own. Drop --frame-stack.")
        training = replace(training, frame_stack=1)
    return found, training


def _most_decisions(info: EnvInfo, asked_steps: int | None) -> int:
    if not (info.may_outlast_limit and info.time_limit):
        return 0
    return asked_steps or max(DEFAULT_MAX_STEPS, _DECISIONS_PER_STEP * info.time_limit)


def _shared_training(policy: FoundPolicy, others: list[TrainingConfig]) -> TrainingConfig:
    """A policy with no training run plays the environment of those beside it, if they agree on one."""
    if not others or any((o.env_id, o.env_args) != (others[0].env_id, others[0].env_args) for o in others):
        return TrainingConfig()
    shared = replace(others[0], frame_stack=1)
    return shared if FORMATS[policy.format].takes_wrappers else replace(shared, wrappers=[], vec_wrappers=[])


def _refusal(reasons: dict[str, str], usable: int) -> BadInput:
    """Names each policy that is at fault, so that the user need not find them one run at a time."""
    lines = [reason if name in reason else f"{name}: {reason}" for name, reason in reasons.items()]
    if not usable:
        return BadInput(lines[0])
    return BadInput(
        "Not every policy can play with these flags. Leave these out, or give them runs of their own:\n  "
        + "\n  ".join(lines)
    )


def _score_warnings(spec: RolloutSpec, training: TrainingConfig) -> Iterator[str]:
    """A Zoo folder's own wrappers lay outside its Monitor in training too."""
    only_trained = spec.env.wrappers == training.wrappers and bool(training.wrappers or training.vec_wrappers)
    if spec.info.uncounted_wrappers and not only_trained:
        yield (
            f"The return is taken inside {', '.join(spec.info.uncounted_wrappers)}, so it leaves out what is "
            "done to rewards there. To count that, put stable_baselines3.common.monitor:Monitor outermost."
        )


def _env_warnings(spec: RolloutSpec, asked_steps: int | None) -> Iterator[str]:
    env, info = spec.env.id, spec.info
    limit = info.time_limit
    yield from other_warnings(spec)
    if not info.checked and spec.verify != 0:
        yield f"{env} crashed or hung under random actions, so it is not known whether it is reproducible."
    if asked_steps and limit and asked_steps > limit and not info.may_outlast_limit:
        yield (
            f"{env} ends its episodes after {limit:,} steps, before --max-steps does. "
            f"To raise its own limit, use --env-arg max_episode_steps={asked_steps}."
        )
    if not (asked_steps or limit) and info.endless:
        yield (
            f"{env} has no time limit and may never end an episode. Episodes are cut at "
            f"{DEFAULT_MAX_STEPS:,} steps; set another limit with --max-steps."
        )
