"""The policy of an SB3 zip. Its own layers act and learn, so that a trained one is again such a zip."""

import dataclasses
import io
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import Tensor, nn

from farm.errors import BadInput
from farm.games.interface import MASK, Role, has_mask, without_mask
from farm.games.policy import NEVER, Distribution, Outputs, Policy
from farm.kernels.network import ObservationNormalizer
from farm.policies.sb3.archive import WEIGHTS
from farm.policies.sb3.chain import Unreadable, read_chain
from farm.policies.sb3.loading import load_model
from farm.spaces import Space

_OUTPUT_NAMES = ("action_net", "mu", "q_net", "quantile_net")
_EXPLORING_STD = 0.2
"""For learning only, in a policy that has no spread of its own."""


class Sb3Policy(Policy):
    """In a recurrent one only the layers after the LSTM learn, from what it gave as the games were played."""

    def __init__(
        self, content: bytes, role: Role, shown: str, scalings: Mapping[str, ObservationNormalizer]
    ) -> None:
        super().__init__(role)
        self._scalings = scalings
        self._zip = content
        self._model = load_model(self._zip, Path(shown))
        try:
            chain = read_chain(self._model)
            if chain.head.kind == "sde":
                raise Unreadable("it uses gSDE")
        except Unreadable as error:
            raise BadInput(
                f"{shown} cannot be trained on: {error}. To rank it against others, use farm tournament."
            ) from error
        self._chain = chain
        self._head = chain.head
        owner = chain.owner
        self._seen = _fitted_space(self._model.policy, role, shown)
        self.extractor = chain.extractor
        self.lstm = chain.lstm
        self.body = nn.Sequential(*chain.body)
        outputs = next(getattr(owner, name) for name in _OUTPUT_NAMES if hasattr(owner, name))
        self.last = [module for module in outputs.modules() if type(module) is nn.Linear][-1]
        self.value_head = nn.Linear(self.last.in_features, 1)
        self.log_std = getattr(owner, "log_std", None)
        if self.log_std is None and len(role.low):
            self.log_std = nn.Parameter(torch.full((len(role.low),), math.log(_EXPLORING_STD)))
        self.needs = self._model.modules

    def recall(
        self, observations: np.ndarray, masks: np.ndarray | None, acting: np.ndarray, memory: list[Tensor]
    ) -> np.ndarray:
        if self.lstm is None:
            return observations
        legal = None if masks is None else self.tensor(masks)
        features = self.extractor(self._inputs(self.tensor(observations), legal))
        if not memory:
            memory += features.new_zeros((2, self.lstm.num_layers, *acting.shape, self.lstm.hidden_size))
        movers = self.tensor(acting)
        outputs, state = self.lstm(features[None], tuple(part[:, movers] for part in memory))
        for part, new in zip(memory, state, strict=True):
            part[:, movers] = new
        return outputs[0].cpu().numpy()

    def forward(self, observations: Tensor, masks: Tensor | None) -> Outputs:
        if self.lstm is None:
            observations = self.extractor(self._inputs(observations, masks))
        features = self.body(observations)
        outputs, rows = self.last(features), len(observations)
        nothing = outputs.detach()[:, :0]
        if isinstance(self.log_std, nn.Module):
            return Outputs(nothing, outputs, self.log_std(features).clamp(-20, 2), features)
        if self.log_std is not None:
            return Outputs(nothing, outputs, self.log_std, features)
        if outputs.shape[1] < len(self.places):  # One logit for each bit.
            outputs = torch.stack([torch.zeros_like(outputs), outputs], 2).flatten(1)
        # QR-DQN gives each action's value as several quantiles.
        return Outputs(outputs.reshape(rows, -1, len(self.places)).mean(1), nothing, nothing, features)

    def played(self, outputs: Outputs, masks: Tensor | None) -> Distribution:
        """As `predict` samples. A Q-network or deterministic actor needs another form only to learn."""
        soft = self.distribution(outputs, masks)
        if self._head.kind not in ("greedy", "fixed"):
            return soft
        if not self.role.sizes:
            return dataclasses.replace(soft, log_std=torch.full_like(soft.log_std, -math.inf))
        legal = (soft.log_chances > NEVER / 2).float()
        best = torch.zeros_like(legal).scatter(1, soft.log_chances.argmax(1, keepdim=True), 1)
        chances = best.lerp(legal / legal.sum(1, keepdim=True), self._head.epsilon)
        return dataclasses.replace(soft, log_chances=chances.log())

    def for_game(self, actions: np.ndarray) -> np.ndarray:
        if self.role.sizes or not self._head.squash:
            return actions
        return self.role.low + (np.tanh(actions) + 1) / 2 * (self.role.high - self.role.low)

    def logit_parameters(self) -> list[Tensor]:
        return list(self.last.parameters())

    def free_log_std(self) -> Tensor | None:
        return self.log_std if isinstance(self.log_std, Tensor) else None

    def saved(self) -> bytes:
        weights = {name: tensor.cpu().clone() for name, tensor in self._model.policy.state_dict().items()}
        torch.save(weights, tensors := io.BytesIO())
        with zipfile.ZipFile(io.BytesIO(self._zip)) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
            for member in old.infolist():
                new.writestr(member, tensors.getvalue() if member.filename == WEIGHTS else old.read(member))
        return file.getvalue()

    def _inputs(self, observations: Tensor, masks: Tensor | None) -> Any:
        """What SB3's own preprocessing would give its extractor."""
        wanted = self._chain.owner.observation_space
        if not isinstance(wanted, spaces.Dict):
            return self._shaped("", observations, self._seen, wanted)
        shown = without_mask(self._seen).spaces
        columns = dict(
            zip(shown, observations.split(list(map(spaces.flatdim, shown.values())), 1), strict=True)
        )
        if has_mask(self._seen) and masks is not None:
            columns[MASK] = masks.float()
        return {key: self._shaped(key, flat, self._seen[key], wanted[key]) for key, flat in columns.items()}

    def _shaped(self, key: str, flat: Tensor, given: Any, wanted: Any) -> Tensor:
        if not isinstance(given, spaces.Box | spaces.MultiBinary):
            return flat
        values = flat.reshape(-1, *given.shape)
        if key in self._scalings:
            values = self.tensor(self._scalings[key](values.cpu().numpy()))
        if given.shape != wanted.shape:
            values = values.permute(0, 3, 1, 2)
        return values / 255 if self._chain.owner.normalize_images and is_image_space(wanted) else values


def _fitted_space(policy: Any, role: Role, shown: str) -> Any:
    """The game's observation as the model takes it: whole, without its mask, the one part left, or flat."""
    whole, wanted = role.observation_space, policy.observation_space
    forms = [whole, without_mask(whole)]
    if has_mask(whole) and len(whole.spaces) == 2:
        (part,) = forms[1].spaces.values()
        forms += [part, spaces.flatten_space(part)] if isinstance(part, spaces.Box) else [part]
    fitting = [form for form in forms if _same_shape(form, wanted)]
    actions, own_actions = Space.of(role.action_space), Space.of(policy.action_space)
    if not fitting or (str(actions), actions.low, actions.high) != (
        str(own_actions),
        own_actions.low,
        own_actions.high,
    ):
        raise BadInput(
            f"{shown} does not fit the game: it sees {Space.of(wanted)} and acts in {policy.action_space}, "
            f"but a {role.name} sees {Space.of(whole)} and acts in {role.action_space}. Let `game` name "
            "the environment that it was trained on, with the same wrappers."
        )
    return fitting[0]


def _same_shape(given: Any, wanted: Any) -> bool:
    if isinstance(given, spaces.Dict) and isinstance(wanted, spaces.Dict):
        return set(given) == set(wanted) and all(_same_shape(given[key], wanted[key]) for key in given)
    if (
        is_image_space(given)
        and is_image_space(wanted)
        and wanted.shape == (given.shape[2], *given.shape[:2])
    ):
        return True
    return str(Space.of(given)) == str(Space.of(wanted))
