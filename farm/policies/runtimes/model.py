"""Networks of other libraries that farm's kernel does not run, on onnxruntime or torch."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np

from farm.errors import BadInput
from farm.helper import Helper
from farm.policies import generators
from farm.policies.actor import Actor, UnusableOutputs
from farm.policies.artifact import PolicyArtifact
from farm.policies.device import GPU_SLOTS, is_on_gpu
from farm.policies.graph.tensors import Graph, Unreadable, if_readable
from farm.policies.graph.to_network import graph_to_network
from farm.policies.models import Model
from farm.policies.models.readings import Reading
from farm.policies.models.wiring import Episode, Wiring
from farm.policies.objects import WIRING, explained, is_instance, load_object
from farm.policies.probes import TOLERANCE, magnitude, probe_observations, rows_of
from farm.policies.runtimes import Runtime
from farm.policies.runtimes.native import KernelActor
from farm.spaces import Observations, Space


class ModuleRuntime(Runtime):
    title = "torch"
    packages: ClassVar[tuple[str, ...]] = ("torch",)
    start_seconds = 10.0
    uses_gpu = True

    def actor(self, policy: PolicyArtifact, files: Mapping[str, Path], deterministic: bool) -> Actor:
        model = as_model(load_object(policy, files))
        assert model
        wiring, reading = msgspec.json.decode(files[WIRING].read_bytes(), type=tuple[Wiring, Reading])
        one_by_one = ModelActor(model, wiring, reading, policy, deterministic)
        if not is_on_gpu():
            return one_by_one
        with explained(f"{policy.name} does not run on the GPU", "Use --device cpu."):
            alone = one_by_one.probe()
        with if_readable():
            return PaddedModelActor(model, wiring, reading, policy, deterministic).checked(alone)
        return one_by_one


class OnnxRuntime(ModuleRuntime):
    title = "onnxruntime"
    packages = ("onnx", "onnxruntime")

    def why_not_on_gpu(self, helper: Helper) -> str:
        if helper.call("farm.policies.device:onnx_has_cuda"):
            return ""
        return "this onnxruntime has no CUDA, which onnxruntime-gpu has"


def as_model(thing: Any) -> Model | None:
    """None unless it is a network. A module with SB3's `predict` is called through that."""
    if isinstance(thing, Model):
        return thing
    is_class = isinstance(thing, type) and any(
        base.__module__ == "torch.nn.modules.module" for base in thing.__mro__
    )
    is_program = is_instance(thing, "torch.export", "ExportedProgram")
    if not (is_class or is_program or is_instance(thing, "torch.nn", "Module")):
        return None
    from farm.policies.models.torch import ExportedModel, TorchModel
    from farm.policies.runtimes.python import takes

    if takes(getattr(thing, "predict", None), "deterministic"):
        return None
    if (
        not is_program
        and getattr(getattr(thing, "forward", None), "__name__", "") == "_forward_unimplemented"
    ):
        raise BadInput(
            "This torch module has no forward. Give the method that takes an observation and returns the "
            "action, as in module:agent.act, or a function that calls it."
        )
    if is_class:
        with (
            generators.borrowed_generators(),
            explained(f"Cannot make a {thing.__name__}", "Give an instance."),
        ):
            generators.seed_generators(0)
            thing = thing()
    with explained(f"Cannot copy the {type(thing).__name__}", "Call it from a function of your own."):
        return ExportedModel(thing) if is_program else TorchModel(thing)


class ModelActor:
    """One call of the model for each episode and step, so that no batch can affect it."""

    fixed_slots: int | None = None

    def __init__(
        self, model: Model, wiring: Wiring, reading: Reading, policy: PolicyArtifact, deterministic: bool
    ) -> None:
        assert policy.observations and policy.actions
        self.uses_masks = policy.uses_masks
        self._model = model
        self._wiring = wiring
        self._reading = reading
        self._observations, self._actions = policy.observations, policy.actions
        self._deterministic = deterministic
        self._episodes: dict[int, Episode] = {}
        self._head: KernelActor | None = None

    def act(
        self,
        slots: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        values = self._outputs(slots, observations, masks, seeds, steps)
        if self._reading.kind == "action" and values.dtype == np.float64:
            return self._clipped(values)
        head = self._head or self._make_head(values.shape[1])
        return head.act(slots, values, masks if self._reading.is_scores else None, seeds, steps)

    def probe(self, count: int = GPU_SLOTS) -> np.ndarray:
        """Its outputs for the first step of that many synthetic episodes."""
        slots = np.arange(count)
        observations = rows_of(probe_observations(self._observations, GPU_SLOTS), slots.tolist())
        return self._outputs(slots, observations, None, slots, np.zeros(count, np.int64))

    def _outputs(
        self,
        slots: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        is_seeded, rows = self._model.uses_global_generators, []
        with generators.borrowed_generators() if is_seeded else contextlib.nullcontext():
            for row, seed in enumerate(generators.step_seeds(seeds, steps)):
                if is_seeded:
                    generators.seed_generators(seed)
                if steps[row] == 0:
                    episode = Episode(
                        self._model, self._wiring, self._observations, seed, self._reading.outputs
                    )
                    self._episodes[slots[row]] = episode
                mask = None if masks is None else masks[row]
                outputs = self._episodes[slots[row]].step(rows_of(observations, row), mask)
                rows.append(
                    [outputs[name].reshape(self._wiring.rows, -1)[0] for name in self._reading.outputs]
                )
        return np.array(rows).reshape(len(rows), -1)

    def _make_head(self, width: int) -> KernelActor:
        """The kernel's own, so that masks and draws are the same on either runtime."""
        scores = self._reading.head_inputs(Graph(width).inputs, self._actions)
        network = graph_to_network(
            scores, Space("Box", (width,), "float32"), self._reading.head(self._actions)
        )
        self._head = KernelActor(network, self._deterministic)
        return self._head

    def _clipped(self, values: np.ndarray) -> np.ndarray:
        """The kernel would round them to float32."""
        unusable = ~np.isfinite(values).all(axis=1)
        actions = np.nan_to_num(values).reshape(-1, *self._actions.shape).clip(*self._actions.bounds())
        if unusable.any():
            raise UnusableOutputs(actions, unusable)
        return actions


class PaddedModelActor(ModelActor):
    """For a GPU: one call for all episodes, each in a fixed place of a batch of fixed size."""

    fixed_slots: int | None = GPU_SLOTS

    def checked(self, alone: np.ndarray) -> "PaddedModelActor":
        """Raises `Unreadable` unless batches give what the probes gave `alone`, whatever is beside them."""
        wiring = self._wiring
        if wiring.rows != 1 or any(feed.role in ("state", "first") for feed in wiring.feeds):
            raise Unreadable("it is recurrent, or has a batch size of its own")
        self._episode = Episode(self._model, wiring, self._observations, 0)
        feeds = self._episode.feeds(rows_of(probe_observations(self._observations), 0))
        if self._model.keeps_state(feeds) or self._model.draws(self._reading.output, feeds):
            raise Unreadable("it keeps a state or draws random numbers")
        self._step = self._model.begin(0, self._reading.outputs)
        try:
            together = self.probe()
            fewer = self.probe(GPU_SLOTS // 2)
        except Exception as error:
            raise Unreadable("it takes no batch") from error
        is_close = (
            together.shape == alone.shape and (abs(together - alone) <= TOLERANCE * magnitude(alone)).all()
        )
        if not is_close or not np.array_equal(fewer, together[: len(fewer)]):
            raise Unreadable("it mixes the rows of a batch")
        return self

    def _outputs(
        self,
        slots: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        feeds = [
            self._episode.feeds(rows_of(observations, row), None if masks is None else masks[row])
            for row in range(len(slots))
        ]
        # Idle slots repeat a live row, which the model is known to accept.
        rows = np.zeros(GPU_SLOTS, np.int64)
        rows[slots] = np.arange(len(slots))
        outputs = self._step({name: np.concatenate([feeds[row][name] for row in rows]) for name in feeds[0]})
        return np.hstack([outputs[name].reshape(GPU_SLOTS, -1) for name in self._reading.outputs])[slots]
