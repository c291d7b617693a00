"""What feeds each of a model's inputs: the observation, the action mask, or one of its own last outputs."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from farm.policies.models import Arrays, Model, Port
from farm.policies.probes import each_part
from farm.spaces import Space, flattener

FIRST_STEP = re.compile(r"(^|[._])(is_init|is_first|episode_starts?|dones?|resets?)$", re.IGNORECASE)
MASKS = re.compile(r"action_?masks?$|^(legal|valid|avail(able)?)_actions$", re.IGNORECASE)
_OBSERVATION = re.compile(r"obs", re.IGNORECASE)
_NUMBERED_OBSERVATION = re.compile(r"obs(ervations?)?[._]\d+")
_DIRECTION = re.compile(r"^(next|new|prev|in|out)[._]|[._]?(in|out|next|new)$|[._]?[0n]$")


class Misfit(Exception):
    """Its text says how a model's inputs or outputs do not fit the environment, and what to do."""


class Feed(msgspec.Struct, frozen=True):
    """| role       | the input is |
    |------------|--------------|
    | raw        | The observation, or its part `source`, as it is. |
    | transposed | That image, with its channels moved to the other end. |
    | flat       | That as a network takes it: one-hot if discrete, and a Dict's parts joined. |
    | mask       | The action mask, or ones. |
    | first      | Whether the step is an episode's first. |
    | state      | The last step's output `source`, and zeros at first. |
    """

    port: Port
    role: Literal["raw", "transposed", "flat", "mask", "first", "state"]
    source: str = ""

    def arrange(self, values: np.ndarray) -> np.ndarray:
        """One episode's values in the input's shape. A fixed batch is filled with copies of them."""
        shape = self.port.shape
        if self.role == "transposed":
            values = (
                np.moveaxis(values, -1, 0) if shape[-2:] == values.shape[:2] else np.moveaxis(values, 0, -1)
            )
        if values.size == math.prod(shape):
            return values.reshape(shape)
        return np.broadcast_to(values.reshape(shape[1:]), shape)


class Wiring(msgspec.Struct, frozen=True):
    """How to call a model for one episode."""

    feeds: tuple[Feed, ...]
    rows: int = 1
    """The size of its batch. Only the first row of an output is read."""
    reset: str = ""

    @property
    def states(self) -> list[Feed]:
        return [feed for feed in self.feeds if feed.role == "state"]


class Episode:
    """One episode of a model on its own runtime."""

    def __init__(
        self, model: Model, wiring: Wiring, observations: Space, seed: int, outputs: Sequence[str] = ()
    ) -> None:
        """With no `outputs`, a step gives all."""
        self._wiring = wiring
        self._space = observations
        self._states = wiring.states
        wanted = [*outputs, *(feed.source for feed in self._states)] if outputs else []
        self._step = model.begin(seed, list(dict.fromkeys(wanted)), wiring.reset)
        self._last: Arrays | None = None

    def feeds(self, observation: Any, mask: np.ndarray | None = None) -> Arrays:
        """The inputs of the next step."""
        return {
            feed.port.name: np.array(self._values(feed, observation, mask), feed.port.dtype, order="C")
            for feed in self._wiring.feeds
        }

    def step(self, observation: Any, mask: np.ndarray | None = None) -> Arrays:
        self._last = self._step(self.feeds(observation, mask))
        return self._last

    def _values(self, feed: Feed, observation: Any, mask: np.ndarray | None) -> np.ndarray:
        shape = feed.port.shape
        if feed.role == "first":
            return np.full(shape, self._last is None)
        if feed.role == "mask":
            return np.ones(shape) if mask is None else feed.arrange(mask)
        if feed.role == "state":
            return self._last[feed.source].reshape(shape) if self._last and feed.source else np.zeros(shape)
        part = observation[feed.source] if feed.source else observation
        if feed.role == "flat":
            space = self._space.parts.get(feed.source, self._space)
            part = flattener(space)(each_part(lambda each: np.asarray(each)[None], part))
        return feed.arrange(np.asarray(part))


def wire_inputs(ports: list[Port], observations: Space, actions: Space) -> Wiring:
    """What is neither the observation, a mask nor a flag is taken for state, which `pair_states` confirms."""
    feeds: dict[str, Feed] = {}
    for port in ports:
        if port.name in observations.parts:
            continue
        if FIRST_STEP.search(port.name):
            feeds[port.name] = Feed(port, "first")
        elif MASKS.search(port.name):
            shape = tuple(actions.mask_width if size < 0 else size for size in port.shape)
            if math.prod(shape) % actions.mask_width:
                raise Misfit(f"Its input {port} is no mask for {actions}. Check --env.")
            feeds[port.name] = Feed(replace(port, shape=shape), "mask")
    free = [port for port in ports if port.name not in feeds]
    seeing = list(_keyed_feeds(free, observations)) or [_whole_feed(free, observations)]
    feeds |= {feed.port.name: feed for feed in seeing}
    part = observations.parts.get(seeing[0].source, observations)
    width = part.width if seeing[0].role == "flat" else math.prod(part.shape)
    rows = math.prod(seeing[0].port.shape) // width
    return Wiring(tuple(feeds.get(port.name, Feed(port, "state")) for port in ports), rows)


def pair_states(wiring: Wiring, outputs: Arrays) -> Wiring:
    """Each state comes from the output of its size with the like name, or else from the last such ones."""
    sources: dict[str, str] = {}
    for feed in wiring.states:
        alike = [name for name in _sized_for(feed, outputs) if _stem(name) == _stem(feed.port.name)]
        if len(alike) == 1 and alike[0] not in sources.values():
            sources[feed.port.name] = alike[0]
    for feed in reversed(wiring.states):
        left = [name for name in _sized_for(feed, outputs) if name not in sources.values()]
        if feed.port.name in sources:
            continue
        if not left or len(outputs) == len(sources) + 1:
            raise Misfit(
                f"Nothing feeds its input {feed.port}: it is not the observation, and no output is its next "
                "value. Export it with the observation as its only input, or give a function that supplies "
                "the rest with --loader module:function."
            )
        sources[feed.port.name] = left[-1]
    feeds = [replace(feed, source=sources.get(feed.port.name, feed.source)) for feed in wiring.feeds]
    return replace(wiring, feeds=tuple(feeds))


def _sized_for(state: Feed, outputs: Arrays) -> list[str]:
    return [name for name, values in outputs.items() if values.size == math.prod(state.port.shape)]


def _stem(name: str) -> str:
    return _DIRECTION.sub("", name.lower())


def _keyed_feeds(ports: list[Port], observations: Space) -> Iterator[Feed]:
    """Inputs that are named for a Dict's keys, or numbered in their order."""
    keys = sorted(observations.parts, key=len, reverse=True)
    named = {port: key for port in ports if (key := next((k for k in keys if _is_named(port, k)), None))}
    numbered = [port for port in ports if _NUMBERED_OBSERVATION.fullmatch(port.name)]
    if not named and keys and len(numbered) == len(keys):
        named = dict(zip(numbered, observations.parts, strict=True))
    for port, key in named.items():
        role = _role(port, observations.parts[key])
        if role is None:
            raise Misfit(
                f"Its input {port} does not take {key}, which is {observations.parts[key]}. Check --env."
            )
        yield Feed(port, role, key)


def _is_named(port: Port, key: str) -> bool:
    """`torch.export` and TorchRL put the name of the argument before the key."""
    prefixed = re.fullmatch(
        rf"(\w+\.|(obs|observations?|x|inputs?|td|tensordict)_)?{re.escape(key)}", port.name
    )
    return prefixed is not None


def _whole_feed(ports: list[Port], observations: Space) -> Feed:
    named = [port for port in ports if _OBSERVATION.search(port.name)]
    for port in named or ports[:1]:
        if role := _role(port, observations):
            return Feed(port, role)
    for port in [] if named else ports[1:]:
        if role := _role(port, observations):
            return Feed(port, role)
    remedy = "Check --env, --env-arg, --wrapper and --frame-stack against the training run."
    size = math.prod((named or ports)[0].shape) if ports else 0
    if observations.kind == "Box" and size > observations.width > 0 and size % observations.width == 0:
        remedy = f"If it was trained on stacked frames, add --frame-stack {size // observations.width}."
    elif observations.kind == "Dict":
        remedy = "Name its inputs after the keys. " + remedy
    raise Misfit(f"No input takes the environment's observations, which are {observations}. {remedy}")


def _role(port: Port, space: Space) -> Literal["raw", "transposed", "flat"] | None:
    """How the space's values fit the input, with or without a batch before them."""
    for shape in (port.shape, port.shape[1:]) if len(port.shape) > 1 else (port.shape,):
        theirs, ours = ([size for size in each if size != 1] for each in (shape, space.shape))
        if space.kind != "Dict" and theirs == ours:
            return "raw"
        if (
            len(space.shape) == 3
            and shape[-3:] in _transposes(space.shape)
            and math.prod(shape) == space.width
        ):
            return "transposed"
        is_flat = len(theirs) <= 1 or (len(ours) <= 1 and shape[0] == 1)
        if is_flat and math.prod(shape) == space.width:
            return "flat"
    return None


def _transposes(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [(shape[2], *shape[:2]), (*shape[1:], shape[0])]
