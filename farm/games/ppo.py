"""The one learner: PPO with a value baseline and an entropy bonus."""

import math

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from farm.games.play import Trajectory
from farm.games.policy import Policy
from farm.games.spec import Training

_EPOCHS = 3
_LEAST_MINIBATCH, _MOST_MINIBATCHES = 512, 4
_CLIP = 0.2
_MOST_DIVERGENCE = 0.03
_LAMBDA = 0.9
_VALUE_WEIGHT = 0.5
_MOST_GRADIENT = 1.0
_SCALE_MEMORY = 0.9
_BETAS = 0.9, 0.999


class _Counters(msgspec.Struct):
    updates: int = 0
    steps: int = 0
    mean: float = 0.0
    variance: float = 0.0
    """Of returns. The value head predicts in these units, so no game needs a reward scale."""


class Learner:
    """Trains a policy in place. `state` holds all that it needs to go on to the very same result."""

    def __init__(self, policy: Policy, training: Training, state: bytes = b"") -> None:
        self.policy = policy
        self._training = training
        self._parameters = list(policy.parameters())
        with torch.no_grad():
            for parameter in policy.value_head.parameters():
                parameter.zero_()  # A saved head predicts in the units of whatever trained it.
            weights = parameters_to_vector(self._parameters)
        # The weights, and Adam's two moments. torch.optim takes seconds to import, and pickles its state.
        self._vectors = torch.stack([weights, torch.zeros_like(weights), torch.zeros_like(weights)])
        self._counters = _Counters()
        if state:
            self._counters, vectors = msgspec.msgpack.decode(state, type=tuple[_Counters, bytes])
            self._vectors = policy.tensor(np.frombuffer(vectors, "<f4").reshape(3, -1))
        vector_to_parameters(self._vectors[0], self._parameters)

    def state(self) -> bytes:
        return msgspec.msgpack.encode([self._counters, self._vectors.cpu().numpy().astype("<f4").tobytes()])

    def soften(self, trajectory: Trajectory) -> None:
        if trajectory.actions:
            self.policy.soften(*self._seen(trajectory))

    def update(self, trajectory: Trajectory) -> None:
        if not trajectory.actions:
            return
        policy = self.policy
        observations, masks = self._seen(trajectory)
        actions = policy.tensor(np.concatenate(trajectory.actions))
        with torch.no_grad():
            outputs = policy(observations, masks)
            old = policy.distribution(outputs, masks).log_density(actions)
            values = policy.value_head(outputs.features)[:, 0].cpu().numpy()
        advantages, targets = map(policy.tensor, self._judge(trajectory, values))
        shuffler = np.random.default_rng(self._counters.updates)
        self._counters.updates += 1
        count = min(_MOST_MINIBATCHES, max(1, len(actions) // _LEAST_MINIBATCH))
        for _ in range(_EPOCHS):
            for part in np.array_split(shuffler.permutation(len(actions)), count):
                rows = policy.tensor(part) if count > 1 else slice(None)
                legal = None if masks is None else masks[rows]
                outputs = policy(observations[rows], legal)
                distribution = policy.distribution(outputs, legal)
                change = distribution.log_density(actions[rows]) - old[rows]
                if change.detach().square().mean() / 2 > _MOST_DIVERGENCE:
                    return
                ratio, gain = change.exp(), advantages[rows]
                surrogate = torch.minimum(ratio * gain, ratio.clamp(1 - _CLIP, 1 + _CLIP) * gain).mean()
                error = (policy.value_head(outputs.features)[:, 0] - targets[rows]).square().mean()
                self._descend(
                    _VALUE_WEIGHT * error - surrogate - self._training.entropy * distribution.entropy()
                )

    def _seen(self, trajectory: Trajectory) -> tuple[Tensor, Tensor | None]:
        observations = self.policy.tensor(np.concatenate(trajectory.observations))
        if all(mask is None for mask in trajectory.masks):
            return observations, None
        masks = [
            np.ones((len(rows), sum(self.policy.role.sizes)), bool) if mask is None else mask
            for mask, rows in zip(trajectory.masks, trajectory.actions, strict=True)
        ]
        return observations, self.policy.tensor(np.concatenate(masks))

    def _judge(self, trajectory: Trajectory, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each move's advantage and value target, both standardised."""
        counters = self._counters
        gamma = self._training.gamma
        rewards, acting = np.stack(trajectory.rewards), np.stack(trajectory.acting)
        values = np.zeros_like(rewards)
        returns = advantages_of(rewards, values, acting, gamma, 1.0)[acting]
        memory = _SCALE_MEMORY if counters.updates else 0.0
        counters.mean += (1 - memory) * (float(returns.mean()) - counters.mean)
        counters.variance += (1 - memory) * (
            float(np.square(returns - counters.mean).mean()) - counters.variance
        )
        scale = math.sqrt(counters.variance) or 1.0
        values[acting] = counters.mean + scale * predicted.astype(np.float64)
        advantages = advantages_of(rewards, values, acting, gamma, _LAMBDA)
        targets = (advantages + values)[acting]
        # What the same agent met at the same step of the other games is a baseline that needs no training.
        others = np.maximum(acting.sum(axis=1, keepdims=True) - 1, 1)
        advantages = (advantages - (advantages.sum(axis=1, keepdims=True) - advantages) / others)[acting]
        advantages /= np.sqrt(np.square(advantages).mean()) + 1e-6 * scale
        return advantages.astype(np.float32), ((targets - counters.mean) / scale).astype(np.float32)

    def _descend(self, loss: Tensor) -> None:
        """One step of Adam, on a clipped gradient."""
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        gradient = torch.cat([each.reshape(-1) for each in gradients])
        gradient /= max(1.0, float(gradient.norm()) / _MOST_GRADIENT)
        self._counters.steps += 1
        weights, mean, square = self._vectors
        mean.lerp_(gradient, 1 - _BETAS[0])
        square.lerp_(gradient.square_(), 1 - _BETAS[1])
        first, second = (1 - beta**self._counters.steps for beta in _BETAS)
        weights.addcdiv_(mean, (square / second).sqrt_().add_(1e-8), value=-self._training.lr / first)


def advantages_of(
    rewards: np.ndarray, values: np.ndarray, acting: np.ndarray, gamma: float, smoothing: float
) -> np.ndarray:
    """Generalised advantage estimates, (steps, games, agents).

    What an agent earns while it does not act goes to its last move. A game's end is final, even at a time
    limit, since that is the game that is scored.
    """
    advantages, ahead = np.zeros_like(rewards), np.zeros_like(rewards[0])
    for step in reversed(range(len(rewards))):
        outcome = rewards[step] + gamma * ahead
        advantages[step] = np.where(acting[step], outcome - values[step], 0)
        ahead = np.where(acting[step], values[step] + smoothing * advantages[step], outcome)
    return advantages
