"""The networks of CleanRL's scripts, as torch modules."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from farm.policies.cleanrl.scripts import Script, acting_weights, script_of
from farm.policies.models.readings import ACTION_VALUES

_ATARI_STRIDES = (4, 2, 1)


def load(path: str) -> nn.Module:
    """The network in a `.cleanrl_model` file."""
    weights = acting_weights(torch.load(path, map_location="cpu", weights_only=True))
    script = script_of({key: tuple(each.shape) for key, each in weights.items()})
    assert script
    return _Agent(script, weights)


class _Agent(nn.Module):
    def __init__(self, script: Script, weights: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.script = script
        self.names = {key: key.replace(".", "_") for key in weights}
        for key, name in self.names.items():
            self.register_parameter(name, nn.Parameter(weights[key].float()))

    def forward(self, x: torch.Tensor) -> Any:
        script = self.script
        activation = torch.tanh if "actor_logstd" in script.others else torch.relu
        if "atari" in script.name:
            x = x / 255.0
        for index, layer in enumerate(script.hidden):
            x = activation(self._layer(layer, index, x))
        x = self._layer(script.last, len(script.hidden), x)
        if "actor_logstd" in script.others:
            return {"mean": x, "log_std": self._weight("actor_logstd").expand_as(x)}
        if "action_scale" in script.others:
            return {"action": x.tanh() * self._weight("action_scale") + self._weight("action_bias")}
        if "atoms" in script.others:
            atoms = self._weight("atoms")
            x = (x.view(len(x), -1, len(atoms)).softmax(2) * atoms).sum(2)
        return {ACTION_VALUES: x}

    def _layer(self, name: str, index: int, x: torch.Tensor) -> torch.Tensor:
        weight, bias = self._weight(f"{name}.weight"), self._weight(f"{name}.bias")
        if weight.ndim == 4:
            return functional.conv2d(x, weight, bias, _ATARI_STRIDES[index])
        return functional.linear(x.flatten(1), weight, bias)

    def _weight(self, key: str) -> torch.Tensor:
        return self.get_parameter(self.names[key])
