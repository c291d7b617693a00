"""The parts of format 1's run.json that format 2 has changed, and their conversion.

The structs here describe files that exist, so they never change. Format 2 joins what format 1 had as a
subject, its setup and its trial, and names the policy's format and runtime and the environment's back ends.
"""

from typing import Any, Literal

import msgspec

Plain = dict[str, Any]
"""A file, a space or an environment, which format 2 holds as format 1 did."""

_FORMAT_OF_KIND = {"lowered": "sb3", "torch": "sb3", "random": "random", "agent": "agent"}


class _Policy(msgspec.Struct, kw_only=True):
    name: str
    kind: Literal["lowered", "torch", "random", "agent"]
    algorithm: str = ""
    source: Plain | None = None
    statistics: Plain | None = None
    observations: Plain | None = None
    actions: Plain | None = None
    uses_masks: bool = False
    recurrent: bool = False
    approximate: bool = False
    training_steps: int | None = None
    training_seed: int | None = None
    why_not_lowered: str = ""
    warnings: list[str] = []
    modules: list[str] = []


class _Facts(msgspec.Struct, kw_only=True):
    observations: Plain
    actions: Plain
    time_limit: int | None
    stock: bool
    bare: bool = False
    twin: Plain | None = None
    array: bool = False
    has_masks: bool = False
    versions: dict[str, str]
    modules: list[str] = []
    code: dict[str, Plain] = {}


class _Trial(msgspec.Struct, kw_only=True):
    flaw: str | None = None
    checked: bool = False
    random_returns: list[float] = []
    endless: bool = False
    info_keys: list[str] = []
    build_seconds: float = 0.0


class _Setup(msgspec.Struct, kw_only=True):
    policy: _Policy
    env: Plain
    facts: _Facts
    engine: Literal["array", "gymnasium", "envpool"]
    deterministic: bool
    max_steps: int
    frame_stack: int = 1
    episode_timeout: float | None = None
    metrics: list[str] = []
    slices: list[str] = []
    agent_slots: int = 0


class _Subject(msgspec.Struct, kw_only=True):
    setup: _Setup
    trial: _Trial = msgspec.field(default_factory=_Trial)
    code: dict[str, Plain] = {}
    warnings: list[str] = []


def upgrade_job(kind: str, job: Plain) -> Plain:
    """Format 2's `job` for that of format 1. A damaged one raises `msgspec.ValidationError`."""
    job = dict(job)
    if kind in ("eval", "compare", "analyze"):
        job["specs"] = list(map(_spec, msgspec.convert(job.pop("subjects", None), list[_Subject])))
    elif kind == "moderate":
        setup = msgspec.convert(job.get("setup"), Plain)
        policy = msgspec.convert(setup.get("policy"), _Policy | None)
        job["setup"] = setup | {"policy": policy and _artifact(policy)}
    elif kind == "evolve":
        job["search"] = _search(msgspec.convert(job.get("search"), Plain), job.pop("trial", {}))
    return job


def _search(search: Plain, trial: Plain) -> Plain:
    problem = dict(msgspec.convert(search.get("problem"), Plain))
    if "setup" in problem:
        spec = _spec(msgspec.convert({"setup": problem.pop("setup"), "trial": trial}, _Subject))
        # Members are made from genomes, and no format reads them.
        spec["policy"]["format"] = ""
        problem["spec"] = spec
    return search | {"problem": problem}


def _spec(subject: _Subject) -> Plain:
    setup, facts = subject.setup, subject.setup.facts
    policy = _artifact(setup.policy)
    policy["group_slots"] = setup.agent_slots
    policy["actions"] = policy["actions"] or facts.actions
    policy["code"] = {path: file for path, file in subject.code.items() if path not in facts.code}
    info = msgspec.to_builtins(facts) | msgspec.to_builtins(subject.trial)
    info["stock_match"] = info.pop("twin")
    kept = ("env", "deterministic", "max_steps", "frame_stack", "episode_timeout", "metrics", "slices")
    spec = {name: getattr(setup, name) for name in kept}
    return spec | {"policy": policy, "info": info, "backends": _backends(setup), "warnings": subject.warnings}


def _artifact(policy: _Policy) -> Plain:
    artifact = msgspec.to_builtins(policy)
    artifact["runtime"] = artifact.pop("kind")
    artifact["why_not_kernel"] = artifact.pop("why_not_lowered")
    artifact["format"] = _FORMAT_OF_KIND[policy.kind]
    if policy.kind in ("agent", "random"):
        artifact["algorithm"] = ""
    if policy.kind == "agent":
        artifact["reference"] = policy.algorithm
    return artifact


def _backends(setup: _Setup) -> list[str]:
    """Those that format 1's workers chose from."""
    facts = setup.facts
    if setup.engine == "array":
        return ["array" if facts.array else "classic"]
    watched = setup.metrics or setup.slices or setup.agent_slots or setup.episode_timeout
    if setup.engine == "gymnasium" and facts.stock and facts.bare and not watched:
        return ["direct", "gymnasium"]
    return [setup.engine]
