"""The few lines that say what is about to be played, and which policies play the same environment."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from farm.envs.conditions import describe_conditions
from farm.inputs.experiments import grouped
from farm.jobs.episodes.games import describe_score, describe_seats
from farm.jobs.job import Plan
from farm.report.numbers import count, listed, number
from farm.rollout.spec import RolloutSpec

_MOST_NAMED = 3


def describe_plan(specs: Sequence[RolloutSpec], episodes: int, seed: int, precision: float | None) -> Plan:
    amount = f"{episodes:,}"
    if precision:
        amount = f"until the mean is known to within {number(precision)}, at most {amount}"
    each = " for each policy" if len(specs) > 1 else ""
    facts = [
        ("Policy", describe_policy(specs[0]))
        if len(specs) == 1
        else ("Policies", listed(s.name for s in specs)),
        ("Environment", listed(map(describe_env, specs))),
        ("Runs as", _for_each(specs, _describe_execution)),
        ("Actions", _for_each(specs, _describe_actions)),
        ("Episodes", f"{amount}{each}, seed {seed}, {listed(map(_describe_limit, specs))}"),
    ]
    if outlook := _for_each(specs, _describe_compiling):
        facts.append(("Compiled", outlook))
    if games := [spec for spec in specs if spec.seats]:
        facts += [
            ("Seats", listed(map(describe_seats, games))),
            ("Score", listed(map(describe_score, games))),
        ]
    if remedies := list(dict.fromkeys(remedy for spec in specs for remedy in spec.remedies)):
        facts.append(("Remedy", "; ".join(remedies)))
    return Plan(facts, merge_alike((spec.name, text) for spec in specs for text in spec.warnings))


def describe_policy(spec: RolloutSpec) -> str:
    policy, details = spec.policy, []
    if policy.group_slots:
        details.append(
            f"{count(policy.group_slots, 'environment')} at once, a fresh agent for each {spec.group} "
            "episodes"
        )
    if policy.algorithm:
        details.append(policy.algorithm)
    if policy.training_steps:
        details.append(f"trained for {count(policy.training_steps, 'step')}")
    if policy.statistics:
        details.append(f"normalised by {Path(policy.statistics.path).name}")
    return f"{policy.name} ({', '.join(details)})" if details else policy.name


def describe_env(spec: RolloutSpec) -> str:
    env = spec.env
    details = [f"{key}={value!r}" for key, value in env.arguments.items()]
    details += [describe_conditions(env.conditions)] if env.conditions else []
    details += [
        each.reference.replace(":", ".").rpartition(".")[2] for each in env.wrappers + env.vec_wrappers
    ]
    details += [f"{spec.frame_stack} frames stacked"] if spec.frame_stack > 1 else []
    details += ["a new instance for each episode"] if env.fresh else []
    details += ["global generators seeded"] if env.seed_globals else []
    if vector := spec.info.vector:
        details.append(count(vector.slots, "environment"))
        if vector.grouped:
            details.append(f"not seeded one by one, so played in fixed groups of {vector.slots} episodes")
    details += ["episodes in order"] if spec.in_order else []
    return f"{env.id} ({', '.join(details)})" if details else env.id


def _describe_execution(spec: RolloutSpec) -> str:
    why = spec.policy.why_not_kernel
    return f"{spec.path} (not on farm's kernel: {why})" if why else spec.path


def _describe_compiling(spec: RolloutSpec) -> str:
    if spec.backend.compiles and spec.backend.starts_late:
        return "if the run proves long enough to gain from it"
    return spec.why_not_compiled and f"no, since {spec.why_not_compiled}"


def _describe_actions(spec: RolloutSpec) -> str:
    masked = "masked" if spec.policy.uses_masks else ""
    # A function may draw its actions itself, so it is not called deterministic.
    mode = "" if spec.policy.runtime == "python" and not spec.policy.samples else spec.mode
    return ", ".join(filter(None, (mode, masked, spec.policy.reading)))


def _describe_limit(spec: RolloutSpec) -> str:
    return f"at most {count(spec.max_steps, 'step')} each"


def _for_each(specs: Sequence[RolloutSpec], describe: Callable[[RolloutSpec], str]) -> str:
    """Each different description once, with the policies that it is true of, or their number."""
    groups = {text: group for text, group in grouped(specs, describe).items() if text}
    if len(groups) == 1:
        return next(iter(groups))
    names = {text: list(dict.fromkeys(spec.name for spec in group)) for text, group in groups.items()}
    return "; ".join(
        f"{text} ({', '.join(each) if len(each) <= _MOST_NAMED else f'{len(each):,} policies'})"
        for text, each in names.items()
    )


def places_by_environment(specs: Sequence[RolloutSpec]) -> dict[str, list[int]]:
    """Each name says only as much as tells it from the others. Only wrappers that change the score count."""
    groups = defaultdict(list)
    for place, spec in enumerate(specs):
        env = spec.env
        arguments = ", ".join(
            f"{key}={value!r}" for key, value in sorted((env.arguments | env.conditions).items())
        )
        simulator = f"on {spec.backend.title}" if spec.backend.has_own_episodes else ""
        rewards = "" if env.monitored else ", ".join(spec.info.reward_wrappers)
        groups[env.id, arguments, simulator, rewards, f"cut at {spec.max_steps:,} steps"].append(place)
    return {_name(key, list(groups)): places for key, places in groups.items()}


def _name(key: tuple[str, ...], keys: Sequence[tuple[str, ...]]) -> str:
    namesakes = [other for other in keys if other[0] == key[0]]
    details = [part for index, part in enumerate(key) if part and any(o[index] != part for o in namesakes)]
    return f"{key[0]} ({', '.join(details)})" if details else key[0]


def merge_alike(warnings: Iterable[tuple[str, str]]) -> list[str]:
    """From pairs of a policy and a warning. Forty checkpoints would otherwise each say the same thing."""
    alike: dict[str, dict[str, str]] = {}
    for name, text in warnings:
        alike.setdefault(text.replace(name, "", 1), {}).setdefault(text, name)
    return [
        text + (f" The same goes for {listed([name for _, name in others])}." if others else "")
        for (text, _), *others in (group.items() for group in alike.values())
    ]


def verified_fact(episodes: int, compiled: str = "") -> list[tuple[str, str]]:
    """For the end of a report: how the rows were computed and checked. Nothing if there is nothing to say."""
    text = f"{count(episodes, 'episode')} gave the same result when played again, alone in another process"
    return [("Compiled", compiled)] * bool(compiled) + [("Verified", text)] * bool(episodes)
