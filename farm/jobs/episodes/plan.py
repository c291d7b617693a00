"""The few lines that say what an evaluation is about to do."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from farm.jobs.episodes.result import merge_alike
from farm.jobs.job import Plan
from farm.report.numbers import count, listed, number
from farm.rollout.spec import RolloutSpec, Subject


def describe_plan(subjects: Sequence[Subject], episodes: int, seed: int, precision: float | None) -> Plan:
    setups = [subject.setup for subject in subjects]
    amount = f"{episodes:,}"
    if precision:
        amount = f"until the mean is known to within {number(precision)}, at most {amount}"
    each = " for each policy" if len(setups) > 1 else ""
    facts = [
        ("Policy", describe_policy(setups[0]))
        if len(setups) == 1
        else ("Policies", listed(s.name for s in subjects)),
        ("Environment", listed(map(describe_env, setups))),
        ("Path", _tallied(map(_describe_path, setups))),
        (
            "Actions",
            _tallied(setup.mode + (", masked" if setup.policy.uses_masks else "") for setup in setups),
        ),
        ("Episodes", f"{amount}{each}, seed {seed}, {listed(map(_describe_limit, setups))}"),
    ]
    return Plan(facts, merge_alike((subject.name, text) for subject in subjects for text in subject.warnings))


def describe_policy(setup: RolloutSpec) -> str:
    policy, details = setup.policy, []
    if policy.kind == "agent":
        details.append(f"{count(setup.agent_slots, 'slot')}, a fresh agent for each {setup.group} episodes")
    elif policy.kind != "random":
        details.append(policy.algorithm)
    if policy.training_steps:
        details.append(f"trained for {count(policy.training_steps, 'step')}")
    if policy.statistics:
        details.append(f"normalised by {Path(policy.statistics.path).name}")
    return f"{policy.name} ({', '.join(details)})" if details else policy.name


def describe_env(setup: RolloutSpec) -> str:
    env = setup.env
    details = [f"{key}={value!r}" for key, value in env.arguments.items()]
    details += [
        each.reference.replace(":", ".").rpartition(".")[2] for each in env.wrappers + env.vec_wrappers
    ]
    details += [f"{setup.frame_stack} frames stacked"] if setup.frame_stack > 1 else []
    details += ["made afresh for each episode"] if env.fresh else []
    details += ["global generators seeded"] if env.seed_globals else []
    return f"{env.id} ({', '.join(details)})" if details else env.id


def _describe_path(setup: RolloutSpec) -> str:
    why = setup.policy.why_not_lowered
    return f"{setup.path} (not lowered: {why})" if why else setup.path


def _describe_limit(setup: RolloutSpec) -> str:
    return f"cut at {count(setup.max_steps, 'step')}"


def _tallied(texts: Iterable[str]) -> str:
    tally = Counter(texts)
    return "; ".join(text if len(tally) == 1 else f"{text} ({times})" for text, times in tally.items())


def places_by_environment(subjects: Sequence[Subject]) -> dict[str, list[int]]:
    """Each name says only as much as tells it from the others. Scores are taken inside wrappers."""
    groups = defaultdict(list)
    for place, subject in enumerate(subjects):
        env = subject.setup.env
        arguments = ", ".join(f"{key}={value!r}" for key, value in sorted(env.arguments.items()))
        simulator = "on EnvPool" if subject.setup.engine == "envpool" else ""
        groups[env.id, arguments, simulator, f"cut at {subject.setup.max_steps:,} steps"].append(place)
    return {_name(key, list(groups)): places for key, places in groups.items()}


def _name(key: tuple[str, ...], keys: Sequence[tuple[str, ...]]) -> str:
    namesakes = [other for other in keys if other[0] == key[0]]
    details = [part for index, part in enumerate(key) if part and any(o[index] != part for o in namesakes)]
    return f"{key[0]} ({', '.join(details)})" if details else key[0]
