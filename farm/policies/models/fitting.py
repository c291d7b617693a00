"""Fits a model to an environment's spaces, and converts it for the kernel if the outputs stay the same."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from farm.errors import BadInput
from farm.kernels.network import Network
from farm.policies import generators
from farm.policies.artifact import KERNEL, PolicyArtifact
from farm.policies.cache import POLICY_CACHE
from farm.policies.graph import layers
from farm.policies.graph.check import STEPS, require_same_outputs
from farm.policies.graph.tensors import Graph, Tensor, Unreadable
from farm.policies.graph.to_network import graph_to_network, observation_parts, require_allowed
from farm.policies.models import Arrays, Model, Port
from farm.policies.models.readings import Reading, bounds_warning, choose_reading
from farm.policies.models.wiring import Episode, Feed, Misfit, Wiring, pair_states, wire_inputs
from farm.policies.objects import WIRING, one_line
from farm.policies.probes import PROBES, can_probe, probe_observations, rows_of
from farm.spaces import Space
from farm.work import FileRef


class NoCall(BadInput):
    """No way of giving a model the observation got as far as an output."""


@dataclass(frozen=True)
class Fit:
    """A model that plays an environment."""

    model: Model
    observations: Space
    actions: Space
    wiring: Wiring
    reading: Reading
    outputs: Arrays
    """On the probes, a row each."""
    examples: Arrays
    """Its inputs for the first of them."""
    warnings: list[str]

    @property
    def takes_masks(self) -> bool:
        return any(feed.role == "mask" for feed in self.wiring.feeds)

    @property
    def is_blind(self) -> bool:
        """Whether its output is the same for all probes, as when `softmax(dim=0)` meets a batch of one."""
        values = self.outputs[self.reading.output]
        return self.reading.kind != "choices" and bool((values == values[0]).all())

    def to_network(self, has_masks: bool) -> Network:
        """Raises `Unreadable`."""
        if has_masks and self.takes_masks:
            raise Unreadable("it takes the action mask as an input")
        graph = Graph(self.observations.width)
        feeds = {feed.port.name: self._traced_feed(graph, feed) for feed in self.wiring.feeds}
        wanted = [*self.reading.outputs, *(feed.source for feed in self.wiring.states)]
        results = self.model.trace(graph, feeds, self.examples, wanted, self.wiring.reset)
        graph.updates += [(feeds[feed.port.name], results[feed.source]) for feed in self.wiring.states]
        values = graph.join(
            [results[name].reshape(self.wiring.rows, -1)[0] for name in self.reading.outputs], 0
        )
        expected = np.hstack([self.outputs[name] for name in self.reading.outputs])
        require_same_outputs(values, self.observations, probe_observations(self.observations), expected)
        scores = self.reading.head_inputs(values, self.actions)
        return graph_to_network(scores, self.observations, self.reading.head(self.actions))

    def _traced_feed(self, graph: Graph, feed: Feed) -> Any:
        shape = feed.port.shape
        if feed.role == "mask":
            return np.ones(shape, feed.port.dtype)
        if feed.role == "state":
            return graph.state(np.zeros(shape))
        if feed.role == "first":
            is_first = graph.state(np.ones(()))
            graph.updates.append((is_first, graph.tensor(0.0)))
            return is_first.moved(np.broadcast_to, shape)
        space = self.observations.parts.get(feed.source, self.observations)
        values = observation_parts(graph, self.observations)[feed.source] if feed.source else graph.inputs
        if feed.role != "flat":
            values = (_numbers(values, space) if space.sizes else values).reshape(*space.shape)
        if np.dtype(feed.port.dtype).kind != "f" and space.dtype.startswith("float"):
            values = layers.cast(values, np.dtype(feed.port.dtype))
        return values.moved(feed.arrange)


def fit_network(
    model: Model, policy: PolicyArtifact, deterministic: bool
) -> tuple[PolicyArtifact, dict[str, FileRef]]:
    """`policy` has the environment's spaces, and `uses_masks` if that has masks."""
    assert policy.observations and policy.actions
    fit = fit_model(model, policy.name, policy.observations, policy.actions, policy.output, deterministic)
    reading, has_masks = fit.reading, policy.uses_masks
    draws = model.draws(reading.output, fit.examples)
    policy = replace(
        policy,
        output=reading.output,
        reading=f"{reading}, with draws of its own" if draws else str(reading),
        samples=reading.is_distribution or draws,
        uses_masks=has_masks and (reading.is_scores or fit.takes_masks),
        warnings=[*policy.warnings, *fit.warnings],
    )
    try:
        require_allowed(policy.kernel)
        network = fit.to_network(has_masks)
        require_allowed(policy.kernel, network)
    except Unreadable as reason:
        wiring = POLICY_CACHE.keep(msgspec.json.encode((fit.wiring, reading)), ".wiring")
        return replace(policy, runtime=model.runtime, why_not_kernel=str(reason)), {WIRING: wiring}
    policy = replace(policy, runtime=KERNEL, recurrent=network.is_recurrent)
    return policy, {"network": POLICY_CACHE.keep(network.encode(), ".network")}


def fit_model(
    model: Model, name: str, observations: Space, actions: Space, output: str, deterministic: bool
) -> Fit:
    """The first of the model's signatures that works. `output` is `--policy-output`."""
    if not can_probe(observations) or not can_probe(actions) or actions.kind == "Dict":
        raise BadInput(
            f"{name} is a network, which needs arrays, and the environment's spaces are {observations} and "
            f"{actions}. Flatten them with --wrapper, or call the network from a function of your own."
        )
    refusals: list[tuple[bool, str]] = []
    blind: list[Fit] = []
    for ports in model.signatures(observations):
        attempt = _Attempt(model, ports, observations, actions)
        try:
            with generators.borrowed_generators():
                fit = attempt.fit(name, output, deterministic)
        except Misfit as misfit:
            refusals.append((bool(attempt.first_outputs), f"{attempt.describe()} {misfit}"))
            continue
        if not fit.is_blind:
            return fit
        blind.append(fit)
    if blind:
        return blind[0]
    # The attempt that came furthest is likeliest to be what was meant.
    gave_outputs, reason = max(refusals, key=lambda each: each[0])
    kind = BadInput if gave_outputs else NoCall
    raise kind(f"{name} does not fit the environment. {reason}")


class _Attempt:
    def __init__(self, model: Model, ports: list[Port], observations: Space, actions: Space) -> None:
        self._model, self._ports = model, ports
        self._observations, self._actions = observations, actions
        self._probes = probe_observations(observations)
        self.first_outputs: Arrays = {}

    def fit(self, name: str, output: str, deterministic: bool) -> Fit:
        wiring = wire_inputs(self._ports, self._observations, self._actions)
        examples = Episode(self._model, wiring, self._observations, 0).feeds(rows_of(self._probes, 0))
        self.first_outputs = self._play(wiring, 1)[0]
        reset, warnings = self._model.find_reset(examples)
        wiring = replace(pair_states(wiring, self.first_outputs), reset=reset)
        outputs = self._outputs(wiring)
        reading = choose_reading(outputs, self._actions, output, deterministic)
        if not np.isfinite(outputs[reading.output]).any():
            raise BadInput(f"{name} gives only NaN: training diverged. Use an earlier checkpoint.")
        if self._outputs(wiring)[reading.output].tobytes() != outputs[reading.output].tobytes():
            raise BadInput(
                f"{name} answers the same observations differently each time, so it keeps a state or a "
                "generator outside the module, which episodes would share. Keep that in the module."
            )
        warnings += bounds_warning(reading, outputs, self._actions)
        return Fit(
            self._model, self._observations, self._actions, wiring, reading, outputs, examples, warnings
        )

    def describe(self) -> str:
        inputs = ", ".join(map(str, self._ports)) or "nothing"
        outputs = ", ".join(f"{name} {values.shape}" for name, values in self.first_outputs.items())
        return f"It takes {inputs} and gives {outputs}." if outputs else f"Its inputs: {inputs}."

    def _outputs(self, wiring: Wiring) -> Arrays:
        steps, states = self._play(wiring, PROBES), [feed.source for feed in wiring.states]
        return {
            name: np.stack([step[name].reshape(wiring.rows, -1)[0] for step in steps])
            for name, values in steps[0].items()
            if name not in states and values.size and values.size % wiring.rows == 0
        }

    def _play(self, wiring: Wiring, count: int) -> list[Arrays]:
        steps = []
        try:
            for row in range(count):
                generators.seed_generators(row)
                if row % STEPS == 0:
                    episode = Episode(self._model, wiring, self._observations, row)
                outputs = episode.step(rows_of(self._probes, row))
                steps.append({name: each for name, each in outputs.items() if isinstance(each, np.ndarray)})
        except Exception as error:
            raise Misfit(
                f"On the environment's observations, which are {self._observations}, it raised "
                f"{one_line(error)}. Check --env, --env-arg, --wrapper and --frame-stack against the "
                "training run, or call it from a function of your own."
            ) from error
        return steps


def _numbers(one_hot: Tensor, space: Space) -> Tensor:
    """The choices themselves."""
    weight = np.zeros((len(space.sizes), space.width))
    parts = np.repeat(np.arange(len(space.sizes)), space.sizes)
    ranges = [start + np.arange(size) for start, size in zip(space.starts, space.sizes, strict=True)]
    weight[parts, np.arange(space.width)] = np.concatenate(ranges)
    return layers.linear(one_hot, weight)
