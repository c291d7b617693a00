"""Policies that are plain Python: a function, a class made for each episode, or an object with `predict`."""

import contextlib
import inspect
import pickle
import types
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from msgspec.structs import replace

from farm.errors import BadInput
from farm.policies import generators
from farm.policies.actor import Actor, UnusableOutputs
from farm.policies.artifact import PolicyArtifact
from farm.policies.device import prepare_for_own_code
from farm.policies.objects import episode_copy, explained, load_object
from farm.policies.probes import PROBES, can_probe, each_part, probe_observations, rows_of
from farm.policies.runtimes import Runtime
from farm.spaces import Observations, Space

MOST_COPIED_BYTES = 2**20
"""A larger object is copied for each episode only if acting is seen to change it."""
ON_A_BATCH = "predict, on a batch of one"
_OWN_COPY = (
    "It changes as it acts, and each episode starts from a copy of it as it was given. A loop that carries "
    "its state from one episode to the next gives another score. If each episode is meant to start afresh, "
    "give its class."
)
_MASK_NAMES = ("action_masks", "action_mask")

_Act = Callable[[Any, np.ndarray | None], Any]


class PythonRuntime(Runtime):
    title = "Python"
    start_seconds = 10.0
    uses_gpu = True

    def actor(self, policy: PolicyArtifact, files: Mapping[str, Path], deterministic: bool) -> Actor:
        thing = load_object(policy, files)
        prepare_for_own_code()
        return PythonActor(thing, policy, deterministic)


class WrongAction(ValueError):
    """The policy returned something that is no action of the space."""


class PythonActor:
    """One call for each episode and step, with the generators seeded from the two."""

    fixed_slots: int | None = None

    def __init__(self, thing: Any, policy: PolicyArtifact, deterministic: bool) -> None:
        assert policy.actions
        self.uses_masks = policy.uses_masks
        self._thing = thing
        self._space = policy.actions
        self._is_copied = policy.recurrent
        self._on_a_batch = policy.reading == ON_A_BATCH
        self._deterministic = deterministic
        self._episodes: dict[int, _Act] = {}
        with generators.borrowed_generators():
            self._shared, self._unseeded = self._sort_generators()

    def act(
        self,
        slots: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        actions = self.returned(slots, observations, masks, seeds, steps)
        if not self._space.dtype:
            return np.fromiter(actions, object, len(actions))
        stacked = np.stack([_as_array(action, self._space) for action in actions])
        unusable = ~np.isfinite(stacked.reshape(len(stacked), -1)).all(axis=1)
        converted = np.nan_to_num(stacked).astype(self._space.dtype)
        if converted.dtype.kind != "f" and (converted != stacked)[~unusable].any():
            raise WrongAction(f"it must return whole numbers for {self._space}, not {actions[0]!r:.80}")
        if unusable.any():
            raise UnusableOutputs(converted, unusable)
        return converted

    def returned(
        self,
        slots: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
    ) -> list[Any]:
        """The actions, just as the policy returned them."""
        actions = []
        with generators.borrowed_generators():
            for row, seed in enumerate(generators.step_seeds(seeds, steps)):
                generators.seed_generators(seed)
                generators.reseed(self._shared, seed)
                slot = int(slots[row])
                if steps[row] == 0:
                    self._episodes[slot] = self._begin(seed)
                mask = None if masks is None else masks[row]
                actions.append(self._episodes[slot](rows_of(observations, row), mask))
        return actions

    def _begin(self, seed: int) -> _Act:
        instance = self._instance()
        if self._unseeded:
            own = generators.own_generators(instance)
            generators.reseed([own[place] for place in self._unseeded], seed + 1)
        if hasattr(instance, "predict"):
            return _Predictor(instance.predict, self._deterministic, self._on_a_batch)
        name = mask_parameter(instance) if self.uses_masks else None
        if name:
            return lambda observation, mask: instance(observation, **{name: mask})
        return lambda observation, mask: instance(observation)

    def _instance(self) -> Any:
        if isinstance(self._thing, type):
            return self._thing()
        return episode_copy(self._thing) if self._is_copied else self._thing

    def _sort_generators(self) -> tuple[list[Any], list[int]]:
        """Those that all episodes share, and the places of those that an episode's own instance must have
        seeded. A class that seeds one itself is left to do so."""
        found = []
        for _ in range(2):
            generators.seed_generators(0)
            found.append(generators.own_generators(self._instance()))
        shared, unseeded = [], []
        for place, (first, second) in enumerate(zip(*found, strict=False)):
            if first is second:
                shared.append(first)
            elif self._is_copied or generators.state_of(first) != generators.state_of(second):
                unseeded.append(place)
        return shared, unseeded


class _Predictor:
    """Calls `predict` for one episode as SB3's `evaluate_policy` does, with the arguments that it takes."""

    def __init__(self, predict: Callable[..., Any], deterministic: bool, on_a_batch: bool) -> None:
        self._predict = predict
        self._on_a_batch = on_a_batch
        self._options = {"state": None, "episode_start": np.ones(1, bool), "deterministic": deterministic}
        self._taken = [name for name in self._options if takes(predict, name)]
        self._mask_name = mask_parameter(predict)

    def __call__(self, observation: Any, mask: np.ndarray | None) -> Any:
        options = {name: self._options[name] for name in self._taken}
        if self._mask_name and mask is not None:
            options[self._mask_name] = mask[None] if self._on_a_batch else mask
        if self._on_a_batch:
            observation = each_part(lambda part: np.asarray(part)[None], observation)
        result = self._predict(observation, **options)
        if isinstance(result, tuple) and len(result) == 2:
            result, self._options["state"] = result
        self._options["episode_start"] = np.zeros(1, bool)
        return result


def takes(function: Any, name: str) -> bool:
    """Whether it accepts this keyword."""
    try:
        inspect.signature(function).bind_partial(**{name: None})
    except (TypeError, ValueError):
        return False
    return True


def mask_parameter(function: Any) -> str | None:
    """The parameter by which it asks for action masks."""
    with contextlib.suppress(TypeError, ValueError):
        return next((name for name in _MASK_NAMES if name in inspect.signature(function).parameters), None)
    return None


def fit_python(thing: Any, policy: PolicyArtifact, deterministic: bool) -> PolicyArtifact:
    """Tries the code on probes, in the helper. `policy` has the environment's spaces and masks."""
    assert policy.observations and policy.actions
    has_predict = hasattr(thing, "predict")
    called = thing.predict if has_predict else thing
    if isinstance(thing, type) and not has_predict:
        called = next((vars(base)["__call__"] for base in thing.__mro__ if "__call__" in vars(base)), None)
    _require_one_argument(called, policy.name, is_method=isinstance(thing, type))
    policy = replace(policy, runtime="python", uses_masks=policy.uses_masks and bool(mask_parameter(called)))
    policy = replace(policy, samples=has_predict and takes(called, "deterministic"))
    size = _pickled_size(thing)
    policy = replace(policy, recurrent=size is not None and size <= MOST_COPIED_BYTES)
    readings = [ON_A_BATCH, "predict, on one observation"] if has_predict else ["as it returns them"]
    attempts = [_Attempt(thing, replace(policy, reading=reading), deterministic) for reading in readings]
    best = max(attempts, key=lambda each: (len(each.actions), each.is_shaped_as_asked))
    if not best.actions and (wrong := next(filter(None, (each.wrong for each in attempts)), None)):
        raise BadInput(
            f"{policy.name} does not fit the environment: {wrong}. Check --env, and what it returns."
        )
    if not best.repeats and size is not None and not policy.recurrent:
        best = _Attempt(thing, replace(best.policy, recurrent=True), deterministic)
    if not best.repeats:
        raise BadInput(
            f"{policy.name} answers the same observations differently each time, so it keeps a state or a "
            "generator that episodes would share. Keep that in a class, of which each episode gets its own, "
            "or return it from predict, as RecurrentPPO does."
        )
    fitted = replace(best.policy, actions=best.action_space())
    if fitted.recurrent and _changes_itself(thing, fitted, deterministic):
        return replace(fitted, warnings=[*fitted.warnings, _OWN_COPY])
    return fitted


def _changes_itself(thing: Any, policy: PolicyArtifact, deterministic: bool) -> bool:
    """Other than by drawing from its generators."""

    def state(instance: Any) -> bytes:
        generators.reseed(generators.own_generators(instance), 0)
        return cloudpickle.dumps(instance)

    instance = episode_copy(thing)
    with generators.borrowed_generators():
        before = state(instance)
        _Attempt(instance, replace(policy, recurrent=False), deterministic)
        return state(instance) != before


def _require_one_argument(called: Any, name: str, is_method: bool) -> None:
    if called is None:
        raise BadInput(
            f"{name} is not an agent or a policy. A class needs __call__(observation), predict, or "
            "batched_step(observations, rewards, dones, infos)."
        )
    try:
        signature = inspect.signature(called)
    except (TypeError, ValueError):
        return
    optional = ("state", "episode_start", "deterministic", *_MASK_NAMES)
    options = dict.fromkeys(each for each in optional if each in list(signature.parameters)[1 + is_method :])
    for count in {1, 1 + is_method}:
        with contextlib.suppress(TypeError):
            signature.bind(*range(count), **options)
            return
    raise BadInput(f"{name} takes {signature}. A policy must take one observation, and return one action.")


def works_on_arrays(thing: Any, policy: PolicyArtifact) -> bool:
    """Whether a call with one observation, as the environment gives it, returns an action."""
    return bool(_Attempt(thing, replace(policy, uses_masks=False), deterministic=True).actions)


class _Attempt:
    """One episode on probes, played twice with another in between.

    Probes need not be states that can occur, so an error or a warning on one is not held against the policy.
    """

    def __init__(self, thing: Any, policy: PolicyArtifact, deterministic: bool) -> None:
        assert policy.observations and policy.actions
        self.policy = policy
        self.wrong = ""
        self._space = policy.actions
        with explained(f"Cannot make {policy.name} for an episode"):
            self._actor = PythonActor(thing, policy, deterministic)
        self.actions: list[np.ndarray] = []
        self.repeats = True
        self.is_shaped_as_asked = True
        """Code that was written for one observation may take a batch, but does not give one back."""
        if can_probe(policy.observations) and self._space.dtype:
            with warnings.catch_warnings(action="ignore"):
                self.actions, _, again = (self._play(policy.observations, seed) for seed in (0, 1, 0))
            self.repeats = [each.tobytes() for each in again] == [each.tobytes() for each in self.actions]

    def action_space(self) -> Space:
        """With the type that the policy returns, which is what a plain loop hands to the environment."""
        if not self._space.dtype:
            return self._space
        dtypes = {each.dtype for each in self.actions}
        dtype = dtypes.pop() if len(dtypes) == 1 else np.result_type(np.int64, *dtypes)
        if self._space.sizes and dtype.kind not in "iu":
            dtype = np.dtype(np.int64)
        if self._space.dtype.startswith("float") and dtype.kind != "f":
            dtype = np.dtype(np.float64)
        return replace(self._space, dtype=str(dtype))

    def _play(self, observations: Space, seed: int) -> list[np.ndarray]:
        probes, actions = probe_observations(observations, seed=seed), []
        if isinstance(probes, dict):
            probes |= {key: np.ones_like(probes[key]) for key in _MASK_NAMES if key in probes}
        masks = np.ones((1, self._space.mask_width), bool) if self.policy.uses_masks else None
        for step in range(PROBES):
            where = (
                np.zeros(1, np.int64),
                rows_of(probes, [step]),
                masks,
                np.array([seed]),
                np.array([step]),
            )
            try:
                [action] = self._actor.returned(*where)
                actions.append(_as_array(action, self._space))
                if self.policy.reading == ON_A_BATCH and np.ndim(action) <= len(self._space.shape):
                    self.is_shaped_as_asked = False
            except WrongAction as error:
                self.wrong = str(error)
            except Exception:
                continue
        return actions


def _as_array(action: Any, space: Space) -> np.ndarray:
    if hasattr(action, "detach"):
        action = action.detach().cpu().numpy()
    with contextlib.suppress(ValueError, TypeError):
        array = np.array(action).reshape(space.shape)
        if array.dtype.kind in "biuf":
            return array
    raise WrongAction(f"it returned {action!r:.80}, which is not one action of {space}")


def _pickled_size(thing: Any) -> int | None:
    """None for what has no state of its own to copy, or cannot be copied."""
    if isinstance(thing, type | types.FunctionType | types.BuiltinFunctionType):
        return None
    try:
        episode_copy(thing)
        return len(cloudpickle.dumps(thing))
    except (pickle.PicklingError, TypeError, RuntimeError, ValueError):
        return None
