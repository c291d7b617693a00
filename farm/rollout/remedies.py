"""What is done about an environment that does not repeat itself: a remedy where one gives the answer of a
plain loop, and otherwise a warning with the cause."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from farm.envs.spec import Flaw
from farm.rollout.spec import RolloutSpec

COST = (
    "Its rows will change from run to run and with the number of workers, `farm replay` will not match "
    "them, and comparisons lose their pairing."
)
RESIDUE = ("carries state", "data cursor")
"""In a stock simulator these are not meant, so it is made anew for each episode."""
_IN_ORDER = "So one instance plays all of a policy's episodes in turn, as a plain loop does (--in-order)."
_SEEDED = "So farm seeds those generators for each episode, which then runs alone (--seed-globals)."


class _Case(NamedTuple):
    cause: str
    advice: str
    """For where no remedy is applied."""
    applied: str = ""
    """The warning's end once it is. Without one, only the plan tells."""
    seed_globals: bool = False
    alone: bool = False
    in_order: bool = False


_CASES: dict[Flaw, _Case] = {
    "global generators": _Case(
        "it draws from the global random, NumPy or torch generator",
        "Add --seed-globals, or draw from self.np_random.",
        f"{_SEEDED} Drawing from self.np_random is faster.",
        seed_globals=True,
    ),
    "shared world": _Case(
        "its instances share one world", "Add --num-envs 1, or keep the world in the instance.", alone=True
    ),
    "one per process": _Case("a process can hold only one instance", "Add --num-envs 1.", alone=True),
    "one per machine": _Case("a machine can hold only one instance", "Add --num-envs 1.", alone=True),
    "carries state": _Case(
        "it carries state from one episode to the next",
        "Add --fresh-envs, or clear that state in reset.",
        f"{_IN_ORDER} If the state is not meant to last, clear it in reset or use --fresh-envs, and every "
        "core can work.",
        in_order=True,
    ),
    "data cursor": _Case(
        "each reset moves on from the last, as a cursor over a data set or a generator seeded once does",
        "Choose the episode from the seed that reset is given.",
        f"{_IN_ORDER} For every core to work, choose the episode from the seed that reset is given.",
        in_order=True,
    ),
    "process state": _Case(
        "a module or class carries state from one episode to the next",
        "Keep that state in the instance, and set it in reset.",
        f"{_IN_ORDER} For every core to work, set that state in reset.",
        in_order=True,
    ),
    "both": _Case(
        "it draws from a global generator and carries state from one episode to the next",
        "Add --seed-globals and --fresh-envs.",
        f"{_SEEDED} {_IN_ORDER}",
        seed_globals=True,
        in_order=True,
    ),
    "depends on history": _Case(
        "its rows differ from those of a new instance, so something outlasts an episode or is shared",
        "Clear all state in reset, and share no file or server between instances.",
        f"{_IN_ORDER} For every core to work, clear all state in reset.",
        in_order=True,
    ),
    "unlike instances": _Case(
        "two instances gave different episodes for the same seed, so its constructor draws or counts",
        "Seed what the constructor draws, or add --in-order to play one instance.",
    ),
    "ignores seed": _Case(
        "the same seed and actions gave different episodes, so it ignores its seed or shares state",
        "Call super().reset(seed=seed) and draw only from self.np_random.",
    ),
}


def mend(spec: RolloutSpec, flaw: Flaw) -> RolloutSpec:
    """The spec with the flaw's remedy, or else with the flaw recorded and a warning."""
    case = _CASES[flaw]
    if case.in_order and spec.in_order and not case.seed_globals:
        return replace(spec, info=replace(spec.info, flaw=None))
    if spec.info.stock and flaw in RESIDUE and not spec.env.fresh:
        remedy = f"a new instance for each episode, since {case.cause}"
        return replace(spec, env=replace(spec.env, fresh=True), remedies=[*spec.remedies, remedy])
    if not _can_apply(spec, case):
        warning = f"{spec.env.id} is not reproducible: {case.cause}. {COST} {case.advice}"
        return replace(spec, info=replace(spec.info, flaw=flaw)).warning(warning)
    remedy = f"{_remedy_in_short(flaw)}, since {case.cause}"
    mended = replace(
        spec,
        env=replace(spec.env, seed_globals=spec.env.seed_globals or case.seed_globals),
        info=replace(spec.info, flaw=None),
        num_envs=1,
        in_order=spec.in_order or case.in_order,
        one_per_machine=spec.one_per_machine or flaw == "one per machine",
        remedies=list(dict.fromkeys([*spec.remedies, remedy])),
    )
    if case.applied and not (case.in_order and spec.info.learning_wrapper):
        mended = mended.warning(f"{spec.env.id} is not reproducible as written: {case.cause}. {case.applied}")
    return with_one_slot(mended)


def with_one_slot(spec: RolloutSpec) -> RolloutSpec:
    """A group policy has an instance for each of its slots."""
    return replace(spec, policy=replace(spec.policy, group_slots=min(spec.policy.group_slots, 1)))


def other_warnings(spec: RolloutSpec) -> Iterator[str]:
    """About what makes a score wrong even where its rows repeat."""
    info, name = spec.info, spec.env.id
    if info.learning_wrapper:
        yield (
            f"{name} has a {info.learning_wrapper} wrapper whose statistics are not fixed at those of "
            "training. They are not in the policy's file, so the score may be wrong. Save the wrapper's "
            "obs_rms after training. In the function that makes the environment, restore it and set "
            "update_running_mean to False."
        )
    if info.fresh_repeats_start:
        yield (
            f"Each reset of {name} moves on from the last, as over a data set, so with --fresh-envs every "
            "episode is its first. Drop --fresh-envs to play them all, in order."
        )


def _can_apply(spec: RolloutSpec, case: _Case) -> bool:
    if spec.info.array or not (case.seed_globals or case.alone or case.in_order):
        return False
    # Games, and the members of an evolution, which no format has read, are played in no order.
    if case.in_order and (spec.env.fresh or spec.info.game or not spec.policy.format):
        return False
    # An agent's number of slots is the user's to choose, where they have.
    return not (spec.policy.group_slots > 1 and spec.num_envs)


def _remedy_in_short(flaw: Flaw) -> str:
    case = _CASES[flaw]
    if case.in_order:
        return "episodes in order on one instance"
    if case.seed_globals:
        return "global generators seeded for each episode"
    return "one instance on each machine" if flaw == "one per machine" else "one instance in each worker"
