"""Chooses the quickest way to run a torch policy that keeps each episode independent of the others."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import NatureCNN
from torch import nn

from farm.kernels.convolution import Convolution, PackedConvolutions
from farm.kernels.network import Network
from farm.policies.actor import Actor, UnusableOutputs
from farm.policies.artifact import PolicyArtifact
from farm.policies.device import GPU_SLOTS, is_on_gpu, worker_device
from farm.policies.generators import borrowed_generators, seed_generators, step_seeds
from farm.policies.graph.tensors import Unreadable, if_readable
from farm.policies.probes import each_part, probe_observations
from farm.policies.runtimes.native import KernelActor
from farm.policies.sb3.chain import Chain, array_of, from_zero, has_hooks, read_chain
from farm.policies.sb3.checking import check_outputs, require_independent_rows
from farm.policies.sb3.loading import LoadedModel, load_model
from farm.policies.sb3.to_network import dense_layers, evaluate_layers, start_of_plain_layers
from farm.spaces import Observations, Space

SLOTS = 32
CONVOLUTION_SLOTS = 4
"""A convolution gains little from more rows, and pays in full for idle ones."""


def build_torch_actor(spec: PolicyArtifact, file: Path, deterministic: bool) -> Actor:
    torch.set_num_threads(1)
    model = load_model(file.read_bytes(), Path(spec.source.path if spec.source else spec.name))
    model.policy.to(worker_device())
    with if_readable():
        return ImageActor(model.policy, read_chain(model), deterministic, spec.uses_masks)
    has_convolutions = any(isinstance(module, nn.Conv2d | nn.Conv3d) for module in model.policy.modules())
    slots = CONVOLUTION_SLOTS if has_convolutions else SLOTS
    if is_on_gpu():
        slots = GPU_SLOTS
    with if_readable():
        return TorchActor(model.policy, read_chain(model), slots, deterministic, spec.uses_masks)
    if deterministic:
        with if_readable():
            return PaddedPredictActor(model.policy, slots, spec.uses_masks)
    return SeededPredictActor(model, deterministic, spec.uses_masks)


class TorchActor:
    """BLAS gives a row other bits in another batch size or position, so both are fixed for an episode.

    Raises `Unreadable` for a policy that it would not run faithfully.
    """

    def __init__(self, policy: Any, chain: Chain, slots: int, deterministic: bool, uses_masks: bool) -> None:
        self.fixed_slots: int | None = slots
        self.uses_masks = uses_masks
        self._owner = chain.owner
        self._lstm = chain.lstm
        self._device = policy.device
        self._extractor, self._torch_body, chain = _divide(chain)
        space = Space.of(policy.observation_space)
        probes = probe_observations(from_zero(space), slots)
        # Quicker, but a user's own layers may rely on the usual layout.
        channels_last = type(chain.extractor) is NatureCNN
        if channels_last:
            self._extractor.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._inputs = each_part(lambda part: _input_buffer(part, channels_last), probes)
        if self._lstm:
            shape = (self._lstm.num_layers, slots, self._lstm.hidden_size)
            self._memory = tuple(torch.zeros(shape, device=self._device) for _ in range(2))

        everyone, fresh = np.arange(slots), np.zeros(slots, np.int64)
        require_independent_rows(lambda batch: self._features(everyone, batch, fresh), space, slots)
        features = self._features(everyone, probes, fresh)
        if features.ndim != 2:
            raise Unreadable("its features are not flat")
        self._dense = KernelActor(_last_layers(policy, chain, probes, features), deterministic, uses_masks)

    def act(
        self,
        slots: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        return self._dense.act(slots, self._features(slots, observations, steps), masks, seeds, steps)

    @torch.no_grad()
    def _features(self, slots: np.ndarray, observations: Observations, steps: np.ndarray) -> np.ndarray:
        def load(buffer: torch.Tensor, values: np.ndarray) -> torch.Tensor:
            # A finished episode's last observation may be one that the network chokes on.
            if len(slots) < len(buffer):
                buffer.zero_()
            buffer.numpy()[slots] = values.reshape(len(slots), *buffer.shape[1:])
            return buffer.to(self._device)

        inputs = each_part(load, self._inputs, observations)
        values = self._extractor(
            preprocess_obs(inputs, self._owner.observation_space, self._owner.normalize_images)
        )
        if self._lstm:
            values = self._remember(values, slots, steps)
        return np.asarray(self._torch_body(values).float().cpu().numpy()[slots])

    def _remember(self, values: torch.Tensor, slots: np.ndarray, steps: np.ndarray) -> Any:
        assert self._lstm
        if not steps.all():
            for memory in self._memory:
                memory[:, slots[steps == 0]] = 0
        outputs, memories = self._lstm(values[None], self._memory)
        if len(slots) == self.fixed_slots:
            self._memory = memories
        else:
            live = torch.as_tensor(slots, device=self._device)
            for memory, new in zip(self._memory, memories, strict=True):
                memory.index_copy_(1, live, new.index_select(1, live))
        return outputs[0]


def _last_layers(policy: Any, chain: Chain, probes: Observations, features: np.ndarray) -> Network:
    """The chain's layers for the kernel, checked against the policy. `features` are those of the probes."""
    layers = dense_layers(chain, np.ones(features.shape[1]))
    network = Network(Space("Box", features.shape[1:], "float32"), layers, chain.head)
    check_outputs(policy, chain, probes, *evaluate_layers(network, features))
    return network


def _divide(chain: Chain) -> tuple[nn.Module, nn.Module, Chain]:
    """The extractor and the layers that stay in torch, and the chain that is left for the kernel."""
    extractor: Any = chain.extractor
    body = chain.body
    if is_on_gpu():
        return extractor, nn.Sequential(*body), replace(chain, body=[])
    if type(extractor) is NatureCNN and chain.lstm is None and not any(map(has_hooks, extractor.modules())):
        extractor, body = extractor.cnn, [*extractor.linear.children(), *body]
    kept = start_of_plain_layers(body)
    return extractor, nn.Sequential(*body[:kept]), replace(chain, body=body[kept:])


def _input_buffer(probes: np.ndarray, channels_last: bool) -> torch.Tensor:
    """SB3 turns every kind of observation into float32, or into an index that float32 holds exactly."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.zeros(probes.shape).contiguous(memory_format=layout)


_STOCK_LAYERS = [nn.Conv2d, nn.ReLU] * 3 + [nn.Flatten]
_PROBES = 4


class ImageActor:
    """Raises `Unreadable` for a policy that it would not run faithfully."""

    fixed_slots: int | None = None

    def __init__(self, policy: Any, chain: Chain, deterministic: bool, uses_masks: bool) -> None:
        self.uses_masks = uses_masks
        extractor: Any = chain.extractor
        if policy.device.type != "cpu" or chain.lstm is not None or not _is_stock_network(extractor):
            raise Unreadable("it is not a plain NatureCNN on the CPU")
        is_scaled = chain.owner.normalize_images and is_image_space(chain.owner.observation_space)
        first, *rest = map(_convolution, extractor.cnn[:-1:2])
        first = replace(first, weight=first.weight / np.float32(255 if is_scaled else 1))
        space = Space.of(policy.observation_space)
        self._convolutions = PackedConvolutions([first, *rest], space.shape)

        probes: Any = probe_observations(space, _PROBES)
        features = self._convolutions(probes)
        chain = replace(chain, body=[*extractor.linear.children(), *chain.body])
        self._dense = KernelActor(_last_layers(policy, chain, probes, features), deterministic, uses_masks)

    def act(
        self,
        slots: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        return self._dense.act(slots, self._convolutions(np.asarray(observations)), masks, seeds, steps)


def _is_stock_network(extractor: Any) -> bool:
    if type(extractor) is not NatureCNN or any(map(has_hooks, extractor.modules())):
        return False
    sequential = type(extractor.cnn) is type(extractor.linear) is nn.Sequential
    return sequential and list(map(type, extractor.cnn)) == _STOCK_LAYERS


def _convolution(module: Any) -> Convolution:
    if (module.padding, module.dilation, module.groups) != ((0, 0), (1, 1), 1) or module.bias is None:
        raise Unreadable("its convolutions are not the stock ones")
    return Convolution(array_of(module.weight), array_of(module.bias), module.stride)


class PaddedPredictActor:
    """One `predict` of a fixed size for all slots. Raises `Unreadable` if rows are not independent."""

    def __init__(self, policy: Any, slots: int, uses_masks: bool) -> None:
        self.fixed_slots: int | None = slots
        self.uses_masks = uses_masks
        self._policy, self._size = _with_aligned_inputs(policy), slots
        space = Space.of(policy.observation_space)
        require_independent_rows(lambda batch: self._predict(batch, None), space, slots)

    def act(
        self,
        slots: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        # Idle slots repeat a live row, which the policy is known to accept.
        rows = np.zeros(self._size, np.int64)
        rows[slots] = np.arange(len(slots))
        padded = each_part(lambda part: np.ascontiguousarray(part[rows]), observations)
        return _checked(self._predict(padded, None if masks is None else masks[rows])[slots])

    def _predict(self, observations: Observations, masks: np.ndarray | None) -> np.ndarray:
        actions, state = self._policy.predict(observations, deterministic=True, **_masking(masks))
        if state is not None:
            raise Unreadable("it has a state of its own")
        return np.asarray(actions)


class SeededPredictActor:
    """One `predict` for each episode, with the global generators seeded from the episode and the step."""

    fixed_slots: int | None = None

    def __init__(self, model: LoadedModel, deterministic: bool, uses_masks: bool) -> None:
        self.uses_masks = uses_masks
        self._policy = _with_aligned_inputs(model.policy)
        self._deterministic = deterministic
        self._exploration_rate = 0.0 if deterministic else model.exploration_rate
        self._has_noise = not deterministic and any(
            getattr(each, "use_sde", False) for each in model.policy.modules()
        )
        self._states: dict[int, Any] = {}

    def act(
        self,
        slots: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        actions = []
        own_seeds = step_seeds(seeds, steps)
        with borrowed_generators():
            for row, slot in enumerate(slots.tolist()):
                if self._has_noise:
                    seed_generators(int(seeds[row]))
                    self._policy.reset_noise()
                seed_generators(own_seeds[row])
                observation = each_part(lambda part, row=row: part[row : row + 1].copy(), observations)
                mask = None if masks is None else masks[row : row + 1]
                actions.append(self._predict(slot, observation, mask, fresh=steps[row] == 0))
        return _checked(np.stack(actions))

    def _predict(self, slot: int, observation: Observations, mask: np.ndarray | None, fresh: bool) -> Any:
        state = None if fresh else self._states[slot]
        actions, self._states[slot] = self._policy.predict(
            observation, state, np.array([fresh]), self._deterministic, **_masking(mask)
        )
        if self._exploration_rate and np.random.random() < self._exploration_rate:
            return np.random.randint(self._policy.action_space.n)
        return actions[0]


def _with_aligned_inputs(policy: Any) -> Any:
    """BLAS results can depend on the address of an input. torch aligns its own memory, and NumPy does not."""
    convert = policy.obs_to_tensor

    def convert_and_copy(observations: Observations) -> tuple[Any, bool]:
        tensors, is_batch = convert(observations)
        return each_part(lambda tensor: tensor.clone(), tensors), is_batch

    policy.obs_to_tensor = convert_and_copy
    return policy


def _masking(masks: np.ndarray | None) -> dict[str, np.ndarray]:
    return {} if masks is None else {"action_masks": masks}


def _checked(actions: np.ndarray) -> np.ndarray:
    unusable = ~np.isfinite(actions.reshape(len(actions), -1)).all(axis=1)
    if unusable.any():
        raise UnusableOutputs(np.nan_to_num(actions), unusable)
    return actions
