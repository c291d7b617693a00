"""Checks that another way of running a policy gives its outputs, and that rows of a batch are independent."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from farm.errors import BadInput
from farm.kernels.network import Head
from farm.policies.generators import borrowed_generators, next_draws, seed_generators
from farm.policies.graph.tensors import Unreadable
from farm.policies.probes import TOLERANCE, each_part, magnitude, probe_observations
from farm.policies.sb3.chain import Chain, array_of, from_zero
from farm.spaces import Observations, Space


def check_outputs(
    policy: Any, chain: Chain, observations: Observations, outputs: np.ndarray, latent: np.ndarray
) -> None:
    """Raises `Unreadable` unless the last layer's `outputs` give the policy's actions and distribution."""
    head = chain.head
    try:
        predicted = policy.predict(observations, deterministic=True)[0].reshape(len(outputs), -1)
        comparisons = [("actions", *_actions(head, outputs, predicted))]
        comparisons += _distribution(policy, chain, observations, outputs, latent)
    except Exception as error:
        raise Unreadable(f"its predict raised {type(error).__name__} on test observations") from error
    for what, ours, theirs, scale in comparisons:
        if ours.shape != theirs.shape or not (np.abs(ours - theirs) <= TOLERANCE * scale).all():
            raise Unreadable(f"its {what} differ from those of its layers on test observations")


def _means(head: Head, outputs: np.ndarray) -> np.ndarray:
    means = outputs[:, : int(np.prod(head.actions.shape))]
    return means.clip(-head.clip_mean, head.clip_mean) if head.clip_mean else means


def _parts(head: Head, outputs: np.ndarray) -> list[np.ndarray]:
    return np.split(outputs, np.cumsum(head.actions.sizes)[:-1], axis=1)


def _actions(head: Head, outputs: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
    """Discrete choices are compared by their outputs, so that a near tie may fall either way."""
    scale = magnitude(outputs)
    if head.actions.kind == "Box":
        low, high = (bound.ravel() for bound in head.actions.bounds())
        means = _means(head, outputs)
        if head.squash:
            return low + (np.tanh(means) + 1) / 2 * (high - low), predicted, scale * (high - low)
        return means.clip(low, high), predicted, scale
    if head.actions.kind == "MultiBinary":
        return np.maximum(outputs, 0), outputs * predicted, scale
    parts = _parts(head, outputs)
    chosen = [part[np.arange(len(part)), choices] for part, choices in zip(parts, predicted.T, strict=True)]
    return np.stack([part.max(axis=1) for part in parts], axis=1), np.stack(chosen, axis=1), scale


def _distribution(
    policy: Any, chain: Chain, observations: Observations, outputs: np.ndarray, latent: np.ndarray
) -> list[tuple[str, np.ndarray, np.ndarray, Any]]:
    """SB3 keeps the distribution of the last `predict`."""
    head, scale = chain.head, magnitude(outputs)
    if head.kind == "fixed":
        return []
    if head.kind == "greedy":
        with torch.no_grad():
            values = array_of(chain.owner(policy.obs_to_tensor(observations)[0]))
        return [("action values", outputs, values.mean(axis=1) if values.ndim == 3 else values, scale)]
    kept = chain.owner.action_dist
    theirs = getattr(kept, "distributions", None) or kept.distribution
    if head.actions.kind == "Box":
        deviations = array_of(theirs.scale)
        return [
            ("means", _means(head, outputs), array_of(theirs.loc), scale),
            ("deviations", _deviations(head, outputs, latent), deviations, scale * deviations),
        ]
    logits = [array_of(part.logits) for part in (theirs if isinstance(theirs, list) else [theirs])]
    if head.kind == "bernoulli":
        odds = np.hstack([np.diff(pair) for pair in logits]) if isinstance(theirs, list) else logits[0]
        return [("probabilities", outputs, odds, scale)]
    ours, own = (
        np.hstack([part - part[:, :1] for part in parts]) for parts in (_parts(head, outputs), logits)
    )
    return [("probabilities", ours, own, scale)]


def _deviations(head: Head, outputs: np.ndarray, latent: np.ndarray) -> np.ndarray:
    if head.kind == "spread":
        return np.asarray(np.exp(np.split(outputs, 2, axis=1)[1].clip(-20, 2)))
    if head.kind == "sde":
        # SB3 adds 1e-6 to the variance that it reports.
        return np.asarray(np.sqrt(latent**2 @ head.std**2 + 1e-6))
    return np.broadcast_to(head.std, outputs.shape)


def require_independent_rows(forward: Callable[[Observations], np.ndarray], space: Space, slots: int) -> None:
    """Raises `Unreadable` if `forward` draws random numbers, or lets one row of a batch affect another."""
    first, other = (probe_observations(from_zero(space), slots, seed) for seed in (1, 2))
    half = slots // 2
    mixed = each_part(lambda kept, new: np.concatenate([kept[:half], new[half:]]), first, other)

    def run(observations: Observations) -> np.ndarray:
        seed_generators(0)
        try:
            return forward(observations).copy()
        except Unreadable:
            raise
        except Exception as error:
            raise Unreadable(f"it raised {type(error).__name__} on a batch of test observations") from error

    with borrowed_generators():
        seed_generators(0)
        untouched = next_draws()
        before = run(first)
        draws = next_draws()
        beside_others = run(mixed)
        again = run(first)
    if not np.array_equal(before, again, equal_nan=True):
        raise BadInput(
            "The policy answers the same observations differently each time, so it keeps a state or a "
            "generator of its own that episodes would share. Return the state from predict, as RecurrentPPO "
            "does, or wrap the policy in a class with batched_step."
        )
    if draws != untouched:
        raise Unreadable("it draws random numbers")
    if not np.array_equal(before[:half], beside_others[:half], equal_nan=True):
        raise Unreadable("it mixes the rows of a batch")
