"""From what the user asked to a subject for each policy, with every refusal made before any work."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from farm.envs.backends.classic import implements
from farm.envs.gymnasium_slots import Engine
from farm.envs.info import Surveyed
from farm.envs.spec import DEFAULT_MAX_STEPS, EnvInfo, EnvSpec
from farm.errors import BadInput
from farm.inputs.references import is_reference
from farm.jobs.episodes.result import doubts_about_env
from farm.jobs.session import Session
from farm.policies.artifact import PolicyArtifact, TrainingConfig
from farm.policies.checkpoints import FoundPolicy, find_policies
from farm.policies.preparing import prepare_policy
from farm.rollout.fit import check_fit
from farm.rollout.settings import DEFAULT_AGENT_SLOTS, Settings
from farm.rollout.spec import RolloutSpec, Subject
from farm.work import FileRef

Policy = str | FoundPolicy | PolicyArtifact
"""As typed, a snapshot of a live model, or a pickled agent."""

RANDOM = "random"
_MOST_REFUSALS = 10


def plan_subjects(policies: Sequence[Policy], settings: Settings, session: Session) -> list[Subject]:
    if not policies:
        raise BadInput("No policy was given. Name an SB3 zip, an RL Zoo folder, `random` or module:Agent.")
    found = list(_find(policies, settings))
    recipes = [each.training for each in found if isinstance(each, FoundPolicy)]
    if settings.num_envs and not any(
        isinstance(each, PolicyArtifact) and each.kind == "agent" for each in found
    ):
        raise BadInput("--num-envs is for agents with batched_step. To use more cores, give --workers.")
    subjects, refusals = [], {}
    for each in found:
        try:
            subjects.append(plan_subject(each, _recipe_for(each, recipes), settings, session))
        except BadInput as error:
            if len(found) == 1:
                raise
            refusals[each.name] = str(error)
            if len(refusals) == _MOST_REFUSALS:
                break
    if refusals:
        raise _refusal(refusals, len(subjects))
    return subjects


def _refusal(reasons: dict[str, str], usable: int) -> BadInput:
    """Names each policy that is at fault, so that the user need not find them one run at a time."""
    lines = [reason if name in reason else f"{name}: {reason}" for name, reason in reasons.items()]
    if not usable:
        return BadInput(lines[0])
    return BadInput(
        "Not every policy can be evaluated with these flags. Evaluate these in runs of their own:\n  "
        + "\n  ".join(lines)
    )


def names_a_file(text: str) -> bool:
    return not (text == RANDOM or (is_reference(text) and not Path(text).exists()))


def _find(policies: Sequence[Policy], settings: Settings) -> Iterator[FoundPolicy | PolicyArtifact]:
    """In the order given. Files are found together, so that their names tell them apart."""
    paths = [policy for policy in policies if isinstance(policy, str) and names_a_file(policy)]
    files = iter(find_policies(paths, settings.checkpoints, settings.normalize))
    counts = {
        path: len(find_policies([path], settings.checkpoints, settings.normalize)) for path in paths[:-1]
    }
    taken: set[str] = set()
    for policy in policies:
        group: list[FoundPolicy | PolicyArtifact]
        if not isinstance(policy, str):
            group = [policy]
        elif policy in paths:
            group = list(itertools.islice(files, counts.get(policy)))
        else:
            group = [
                PolicyArtifact(name=policy, kind="random" if policy == RANDOM else "agent", algorithm=policy)
            ]
        for each in group:
            names = (each.name if n == 1 else f"{each.name} ({n})" for n in itertools.count(1))
            taken.add(name := next(name for name in names if name not in taken))
            yield (
                replace(each, name=name)
                if isinstance(each, FoundPolicy)
                else msgspec.structs.replace(each, name=name)
            )


def _recipe_for(policy: FoundPolicy | PolicyArtifact, others: list[TrainingConfig]) -> TrainingConfig:
    """`random` and agents play the environment of the saved policies beside them, if those agree on one."""
    if isinstance(policy, FoundPolicy):
        return policy.training
    if others and all(
        (other.env_id, other.env_args) == (others[0].env_id, others[0].env_args) for other in others
    ):
        shared = msgspec.structs.replace(others[0], frame_stack=1)
        return (
            shared
            if policy.kind == "random"
            else msgspec.structs.replace(shared, wrappers=[], vec_wrappers=[])
        )
    return TrainingConfig()


def plan_subject(
    found: FoundPolicy | PolicyArtifact, recipe: TrainingConfig, settings: Settings, session: Session
) -> Subject:
    env, surveyed = _survey(_env_spec(found.name, recipe, settings), settings, session)
    facts = surveyed.facts
    if settings.engine == "envpool":
        facts = session.helper.call("farm.envs.backends.envpool:inspect_pool", env, facts)
    frames = settings.frame_stack or recipe.frame_stack
    policy, code = _prepare(found, frames, env, facts, session)
    warnings = [f"{policy.name}: {warning}" for warning in policy.warnings]
    if policy.observations and policy.actions:
        wanted, given = (policy.observations, policy.actions), (facts.observations, facts.actions)
        warnings += check_fit(policy.name, env.id, wanted, given, frames, policy.statistics is not None)
    deterministic = recipe.deterministic if settings.deterministic is None else settings.deterministic
    setup = RolloutSpec(
        policy=policy,
        env=env,
        facts=facts,
        engine=_engine(env, facts, policy, settings),
        deterministic=deterministic and policy.kind != "random",
        max_steps=_max_steps(settings.max_steps, facts),
        frame_stack=1 if policy.kind == "random" else frames,
        episode_timeout=settings.episode_timeout,
        metrics=list(dict.fromkeys(settings.metrics)),
        slices=list(dict.fromkeys(settings.by)),
        agent_slots=_agent_slots(facts, settings) if policy.kind == "agent" else 0,
    )
    warnings += doubts_about_env(setup, surveyed.trial, settings.max_steps)
    if setup.engine == "envpool":
        warnings.append(
            f"{env.id} runs on EnvPool, whose generators and physics are its own. The rows repeat, but a "
            "seed starts another episode than in Gymnasium, and the mean may differ. Compare the score only "
            "with others from EnvPool."
        )
    return Subject(setup=setup, trial=surveyed.trial, code=facts.code | code, warnings=warnings)


def _env_spec(name: str, recipe: TrainingConfig, settings: Settings) -> EnvSpec:
    env_id = settings.env or recipe.env_id
    if not env_id:
        raise BadInput(f"{name} does not say which environment it is for. Name one with --env.")
    return EnvSpec(
        id=env_id,
        arguments={**recipe.env_args, **settings.env_args},
        factory=settings.factory,
        imports=list(dict.fromkeys([*settings.imports, *recipe.imports])),
        wrappers=[*recipe.wrappers, *(each for each in settings.wrappers if each not in recipe.wrappers)],
        vec_wrappers=recipe.vec_wrappers,
        seed_globals=settings.seed_globals,
        fresh=settings.fresh_envs,
    )


def _survey(env: EnvSpec, settings: Settings, session: Session) -> tuple[EnvSpec, Surveyed]:
    surveyed = session.survey.of(env, settings.max_steps, settings.episode_timeout)
    if surveyed.facts.twin and surveyed.trial.checked and not surveyed.trial.flaw:
        return _survey(surveyed.facts.twin, settings, session)
    if surveyed.facts.stock and surveyed.trial.flaw == "carries state":
        # In the user's own code it may be meant, as a curriculum is. In a stock simulator it is residue.
        env = msgspec.structs.replace(env, fresh=True)
        surveyed = session.survey.of(env, settings.max_steps, settings.episode_timeout)
    return env, surveyed


def _prepare(
    found: FoundPolicy | PolicyArtifact, frames: int, env: EnvSpec, facts: EnvInfo, session: Session
) -> tuple[PolicyArtifact, dict[str, FileRef]]:
    """The policy, and the user's code that it needs."""
    helper = session.helper
    if isinstance(found, FoundPolicy):
        found = replace(found, training=msgspec.structs.replace(found.training, frame_stack=frames))
        policy = prepare_policy(found, helper, env.imports)
        if policy.modules and policy.kind == "torch":
            return policy, helper.call("farm.inputs.user_code:import_own_code", policy.modules)
        return policy, {}
    if found.kind == "agent":
        pickled = found.source and Path(found.source.path)
        return found, helper.call("farm.policies.runtimes.agent:inspect_agent", found.algorithm, pickled)
    if facts.actions.kind in ("Dict", "Other"):
        raise BadInput(
            f"`random` draws from Box, Discrete, MultiDiscrete and MultiBinary spaces, "
            f"and {env.id} has another kind of action. Write an agent with batched_step."
        )
    return msgspec.structs.replace(found, uses_masks=facts.has_masks and facts.actions.kind != "Box"), {}


def _engine(env: EnvSpec, facts: EnvInfo, policy: PolicyArtifact, settings: Settings) -> Engine:
    if facts.array:
        if settings.engine != "auto":
            raise BadInput(
                f"{env.id} is an array environment, so it cannot run on {settings.engine}. Drop --engine."
            )
        return "array"
    if settings.engine == "envpool":
        if policy.kind == "agent" or policy.uses_masks:
            raise BadInput(
                "EnvPool gives no action masks, and cannot seed the next episode of one slot as an agent "
                f"with batched_step needs. For {policy.name}, drop --engine envpool."
            )
        return "envpool"
    physics = {key: value for key, value in env.arguments.items() if key != "max_episode_steps"}
    plain = facts.stock and facts.bare and facts.time_limit and policy.kind != "agent"
    return "array" if settings.engine == "auto" and plain and implements(env.id, physics) else "gymnasium"


def _max_steps(asked: int | None, facts: EnvInfo) -> int:
    return min(filter(None, (asked, facts.time_limit)), default=DEFAULT_MAX_STEPS)


def _agent_slots(facts: EnvInfo, settings: Settings) -> int:
    if facts.array:
        raise BadInput("An agent with batched_step needs a Gymnasium environment, not an array one.")
    return settings.num_envs or DEFAULT_AGENT_SLOTS
