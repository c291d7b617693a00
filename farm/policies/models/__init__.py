"""Networks of other libraries, which map named arrays to named arrays and know nothing of environments.

`wiring` finds what feeds each input, `readings` how an output becomes the action, and `fitting` joins the two
and converts the network for the kernel. `onnx` and `torch` run one on its own runtime.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import msgspec
import numpy as np

from farm.policies.graph.tensors import Graph, Tensor
from farm.spaces import Space

Arrays = dict[str, np.ndarray]
Step = Callable[[Arrays], Arrays]


class Port(msgspec.Struct, frozen=True):
    """One of a model's inputs."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"

    def __str__(self) -> str:
        return f"{self.name} {self.shape}"


class Model:
    """A network on its own runtime."""

    runtime: ClassVar[str]
    """Its name in `RUNTIMES`."""
    uses_global_generators: ClassVar[bool] = False

    def signatures(self, observations: Space) -> Iterator[list[Port]]:
        """The inputs that it may take, likeliest first. A file that declares them gives one list."""
        raise NotImplementedError

    def begin(self, seed: int, outputs: Sequence[str] = (), reset: str = "") -> Step:
        """For a new episode: what computes these outputs, or else all. `reset` is from `find_reset`."""
        raise NotImplementedError

    def find_reset(self, feeds: Arrays) -> tuple[str, list[str]]:
        """The method that clears a state kept inside the model, if there is one, and any warnings."""
        return "", []

    def keeps_state(self, feeds: Arrays) -> bool:
        """Whether a step changes something inside the model."""
        return False

    def draws(self, output: str, feeds: Arrays) -> bool:
        """Whether this output may depend on random numbers."""
        raise NotImplementedError

    def trace(
        self, graph: Graph, feeds: Mapping[str, Any], examples: Arrays, outputs: Sequence[str], reset: str
    ) -> dict[str, Tensor]:
        """These outputs in the graph, for inputs like `examples`. Raises `Unreadable`."""
        raise NotImplementedError
