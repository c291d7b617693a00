"""A policy that can learn, the distribution of its actions, and the network of a `.pt` file."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from farm.errors import BadInput
from farm.games.interface import Role
from farm.inputs.digests import read_unchanged
from farm.kernels.network import Head, Layer, Network
from farm.spaces import Space
from farm.work import FileRef

NEVER = -1e9
"""The logit of an option that is never taken. Minus infinity would make the entropy NaN."""
_LEAST_EXPLORATION = 0.05
_LEAST_CHANCE = 1e-4
_LEAST_SPREAD = 0.05
_LEAST_PARAMETER = -100
HIDDEN = 128


@dataclass(frozen=True)
class Outputs:
    logits: Tensor
    """(rows, options), choice after choice."""
    means: Tensor
    log_std: Tensor
    features: Tensor
    """What the value head reads."""


@dataclass(frozen=True)
class Distribution:
    log_chances: Tensor
    """(choices, most options, rows). Rows come last so that a softmax over a few options vectorises."""
    means: Tensor
    log_std: Tensor

    def chances(self) -> Tensor:
        # Several times quicker than `exp`, which is slow to underflow.
        return self.log_chances.softmax(1)

    def sample(self, uniforms: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """By inversion, so that two similar policies mostly take the same action on the same draws."""
        totals = self.chances().cpu().numpy().cumsum(axis=1)
        actions = (totals < (uniforms.T * totals[:, -1])[:, None]).sum(axis=1).T
        if normals.size:
            values = self.means.cpu().numpy() + self.log_std.exp().cpu().numpy() * normals
            actions = np.concatenate([actions, values], axis=1)
        if not np.isfinite(totals[:, -1].sum() + actions.sum()):
            raise FloatingPointError("A policy's output is not finite. Check the observations, or lower lr.")
        return actions.astype(np.float32)

    def log_density(self, actions: Tensor) -> Tensor:
        """Up to a constant, as is the entropy."""
        choices = len(self.log_chances)
        total = self.log_chances.gather(1, actions[:, :choices].T.long()[:, None]).sum((0, 1))
        if not self.means.shape[1]:
            return total
        errors = (actions[:, choices:] - self.means) / self.log_std.exp()
        return total - (errors.square() / 2 + self.log_std).sum(1)

    def entropy(self) -> Tensor:
        """The mean over rows."""
        entropy = -(self.chances() * self.log_chances).sum() / self.log_chances.shape[2]
        return entropy + self.log_std.sum(-1).mean() if self.means.shape[1] else entropy


class Policy(nn.Module):
    """What the learner asks of a policy."""

    needs: Sequence[str] = ()
    """Modules, beyond farm's own, that loading it takes."""
    value_head: nn.Linear
    places: Tensor

    def __init__(self, role: Role) -> None:
        super().__init__()
        self.role = role
        self._widest = max(role.sizes, default=1)
        places = [choice * self._widest + at for choice, size in enumerate(role.sizes) for at in range(size)]
        self.register_buffer("places", torch.tensor(places, dtype=torch.int64), persistent=False)

    def recall(
        self, observations: np.ndarray, masks: np.ndarray | None, acting: np.ndarray, memory: list[Tensor]
    ) -> np.ndarray:
        """What `forward` takes, for the agents that are `acting`. `memory` is empty when the games begin."""
        return observations

    def forward(self, observations: Tensor, masks: Tensor | None) -> Outputs:
        raise NotImplementedError

    def logit_parameters(self) -> list[Tensor]:
        """The last weights and biases, with which the logits scale."""
        raise NotImplementedError

    def free_log_std(self) -> Tensor | None:
        """If its spread is a parameter of its own."""
        raise NotImplementedError

    def saved(self) -> bytes:
        raise NotImplementedError

    def distribution(self, outputs: Outputs, masks: Tensor | None) -> Distribution:
        logits = outputs.logits.clamp(min=NEVER / 10)
        if masks is not None:
            logits = logits.masked_fill(~masks, NEVER)
        shape = len(self.role.sizes), self._widest, len(logits)
        padded = logits.T
        if len(self.places) < shape[0] * shape[1]:
            padded = logits.new_full((shape[0] * shape[1], shape[2]), NEVER).index_copy(
                0, self.places, padded
            )
        return Distribution(padded.reshape(shape).log_softmax(1), outputs.means, outputs.log_std)

    def played(self, outputs: Outputs, masks: Tensor | None) -> Distribution:
        """How it acts when it is not learning."""
        return self.distribution(outputs, masks)

    def for_game(self, actions: np.ndarray) -> np.ndarray:
        return actions

    def tensor(self, values: np.ndarray) -> Tensor:
        # A copy: NumPy's alignment varies from call to call, and BLAS's bits can vary with it.
        return torch.tensor(values, device=self.places.device)

    @torch.no_grad()
    def soften(self, observations: Tensor, masks: Tensor | None) -> None:
        """A policy that never tries another action learns nothing, and would pass for a best response."""
        if (log_std := self.free_log_std()) is not None:
            reach = np.minimum((self.role.high - self.role.low) / 2, 1).clip(1e-6).astype(np.float32)
            log_std.copy_(torch.maximum(log_std, self.tensor(_LEAST_SPREAD * reach).log()))
        for _ in range(100 * bool(self.role.sizes)):
            log_chances = self.distribution(self(observations, masks), masks).log_chances
            open_choices = (log_chances > NEVER / 2).sum(1) > 1
            strays = 1 - log_chances.amax(1).exp()[open_choices]
            if not len(strays) or strays.mean() >= _LEAST_EXPLORATION:
                break
            for parameter in self.logit_parameters():
                parameter.copy_(0.8 * parameter.clamp(min=_LEAST_PARAMETER))
        if self.role.sizes:
            self._revive_options(observations, masks)

    def _revive_options(self, observations: Tensor, masks: Tensor | None) -> None:
        """A mixture can explore plenty, and still leave out the best option."""
        bias = self.logit_parameters()[-1].clamp_(min=_LEAST_PARAMETER)
        log_chances = self.distribution(self(observations, masks), masks).log_chances
        log_chances = log_chances.flatten(0, 1)[self.places]
        offers = (log_chances > NEVER / 2).sum(1)
        log_means = log_chances.logsumexp(1) - offers.log()
        is_neglected = (offers > 0) & (log_means < math.log(_LEAST_CHANCE))
        lifts = torch.where(is_neglected, math.log(_LEAST_EXPLORATION / self._widest) - log_means, 0).clamp(
            min=0
        )
        if len(bias) < len(lifts):  # One logit for each bit.
            lifts = lifts[1::2] - lifts[::2]
        bias.view(-1, len(lifts)).add_(lifts)


class MlpPolicy(Policy):
    """The AI Economist's network, for any game."""

    def __init__(self, role: Role, seed: int = 0, widths: tuple[int, int] = (HIDDEN, HIDDEN)) -> None:
        """Untrained, and close to uniform."""
        super().__init__(role)
        self.fc1, self.fc2 = nn.Linear(role.inputs, widths[0]), nn.Linear(*widths)
        self.fc3 = nn.Linear(widths[1], sum(role.sizes) + len(role.low))
        self.value_head = nn.Linear(widths[1], 1)
        self.log_std = nn.Parameter(torch.zeros(len(role.low))) if len(role.low) else None
        _randomise({self.fc1: 1.0, self.fc2: 1.0, self.fc3: 0.01, self.value_head: 0.0}, seed)

    @classmethod
    def load(cls, content: bytes, role: Role, shown: str) -> "MlpPolicy":
        given = _read_weights(content, shown)
        widths = [len(given.get(f"{name}.bias", ())) or HIDDEN for name in ("fc1", "fc2")]
        policy = cls(role, widths=(widths[0], widths[1]))
        wanted = policy._named(by_heads="action_heads.0.weight" in given)
        _require_fit(given, wanted, role, shown)
        for name, tensor in wanted.items():
            tensor.copy_(given[name])
        if not policy.fc3.weight.any() and not (policy.fc1.weight.any() and policy.fc2.weight.any()):
            # A fixed mixture, written with zeros. It plays as before, and can now learn to see.
            _randomise({policy.fc1: 1.0, policy.fc2: 1.0}, 0)
        return policy

    def forward(self, observations: Tensor, masks: Tensor | None) -> Outputs:
        features = self.fc2(self.fc1(observations).relu_()).relu_()
        outputs = self.fc3(features)
        options = len(self.places)
        if self.log_std is None:
            nothing = outputs.detach()[:, :0]
            return Outputs(outputs, nothing, nothing, features)
        return Outputs(outputs[:, :options], outputs[:, options:], self.log_std, features)

    def logit_parameters(self) -> list[Tensor]:
        return [self.fc3.weight[: len(self.places)], self.fc3.bias[: len(self.places)]]

    def free_log_std(self) -> Tensor | None:
        return self.log_std

    def saved(self) -> bytes:
        named = self._named(by_heads=len(self.role.sizes) > 1 and self.log_std is None)
        torch.save({name: tensor.cpu().clone() for name, tensor in named.items()}, file := io.BytesIO())
        return file.getvalue()

    def _named(self, by_heads: bool) -> dict[str, Tensor]:
        """Views of the parameters, under their names in the file."""
        named = {
            name.replace("value_head", "fc4"): tensor
            for name, tensor in self.state_dict().items()
            if not (by_heads and name.startswith("fc3"))
        }
        sizes = [*self.role.sizes, *[len(self.role.low)] * bool(len(self.role.low))]
        for kind in ("weight", "bias") * by_heads:
            parts = getattr(self.fc3, kind).detach().split(sizes)
            named |= {f"action_heads.{index}.{kind}": part for index, part in enumerate(parts)}
        return named


def read_network(file: FileRef, observations: Space, actions: Space) -> bytes:
    """In the helper: a `.pt` file as an encoded `Network` for one agent's spaces."""
    bounds = [bound.ravel() if actions.kind == "Box" else np.zeros(0) for bound in actions.bounds()]
    sizes = (2,) * math.prod(actions.shape) if actions.kind == "MultiBinary" else actions.sizes
    role = Role("seat", [], observations.width, sizes, bounds[0], bounds[1], observations, actions)
    policy = MlpPolicy.load(read_unchanged(file), role, file.path).requires_grad_(False)
    layers = [
        Layer(policy.fc1.weight.numpy(), policy.fc1.bias.numpy(), "relu"),
        Layer(policy.fc2.weight.numpy(), policy.fc2.bias.numpy(), "relu"),
        Layer(policy.fc3.weight.numpy(), policy.fc3.bias.clamp(min=NEVER / 10).numpy()),
    ]
    head = Head("categorical", actions)
    if policy.log_std is not None:
        head = Head("gaussian", actions, policy.log_std.exp().numpy())
    return Network(observations, tuple(layers), head).encode()


@torch.no_grad()
def _randomise(gains: dict[nn.Linear, float], seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    for layer, gain in gains.items():
        bound = gain * math.sqrt(3 / layer.in_features)
        layer.weight.uniform_(-bound, bound, generator=generator)
        # Not zero, or an observation of zeros would leave every unit silent.
        layer.bias.uniform_(0, gain / 10, generator=generator)


def _read_weights(content: bytes, shown: str) -> dict[str, Tensor]:
    remedy = "Save it with torch.save(network.state_dict(), path)."
    try:
        given = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:
        raise BadInput(
            f"{shown} is damaged or holds more than weights, and nothing else is ever loaded "
            f"({type(error).__name__}). {remedy}"
        ) from error
    if not isinstance(given, dict) or not all(
        isinstance(each, Tensor) and each.ndim for each in given.values()
    ):
        raise BadInput(f"{shown} is not a state dict. {remedy}")
    for name, tensor in given.items():
        # A logit's bias may be the log of a zero chance.
        if not (tensor.isfinite() | tensor.isneginf() & str(name).endswith("bias")).all():
            raise BadInput(
                f"{shown} has NaN or infinity in {name}: its training diverged. Use an earlier one."
            )
    return given


def _require_fit(given: dict[str, Tensor], wanted: dict[str, Tensor], role: Role, shown: str) -> None:
    faults = [f"it lacks {name}" for name in wanted if name not in given]
    faults += [f"it has an extra {name}" for name in given if name not in wanted]
    faults += [
        f"{name} is {tuple(given[name].shape)}, not {tuple(tensor.shape)}"
        for name, tensor in wanted.items()
        if name in given and given[name].shape != tensor.shape
    ]
    if faults:
        raise BadInput(
            f"{shown} does not fit the game: {'; '.join(faults[:3])}. A {role.name} has {role.inputs} inputs "
            f"and acts in {role.action_space}. Check that hparams.yaml describes its game."
        )
