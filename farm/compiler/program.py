"""From Python functions to machine code."""

import contextlib
import gc
import hashlib
import importlib
import math
import pkgutil
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from farm.compiler import library
from farm.compiler.calls import FrontEnd
from farm.compiler.flow import BailOut, Knowledge, Module, TooLarge
from farm.compiler.heap import Heap
from farm.compiler.image import Image
from farm.compiler.runtime import OUT_OF_MEMORY, Machine
from farm.compiler.values import Scalar, Unsupported
from farm.kernels.codegen import cpu
from farm.kernels.codegen.kernel import Effort, load_module

_MOST_PASSES = 80
_RECURSION_LIMIT = 20_000
_OBJECTS_BETWEEN_COLLECTIONS = 200_000

# Importing a module of the library registers its entries.
for _module in pkgutil.iter_modules(library.__path__, f"{library.__name__}."):
    importlib.import_module(_module.name)


class Program:
    """Functions of a lane's number, compiled together with the live objects that they reach.

    The machine code holds no float, no address and no content of an array or a container. It is cached under
    its own text, so programs that differ only in such data share it.
    """

    def __init__(
        self,
        entries: Mapping[str, Callable[[int], Any]],
        varying: Collection[tuple[type, Any]] = (),
        is_strict: bool = False,
        pass_seconds: float = math.inf,
    ) -> None:
        """Runs the front end, and raises `TooSlow` if a pass takes over `pass_seconds`.

        `varying` is as in `Heap`, and `is_strict` as in `Flow`.
        """
        if "raise" in np.geterr().values():
            raise Unsupported("np.seterr that raises")
        self._entries = entries
        self._is_strict = is_strict
        try:
            with _interpreter_tuned():
                self._settle(Knowledge(Heap(set(), frozenset(varying))), pass_seconds)
        except TooLarge as error:
            raise Unsupported(str(error)) from None
        self._image = Image(self.heap)
        self._engine: Any = None

    def address(self, entry: str, effort: Effort = "loops") -> int:
        """Of the entry's machine code, which the first call compiles or fetches from the cache."""
        if self._engine is None:
            digest = hashlib.sha256(self.text.encode()).hexdigest()
            self._engine = load_module([digest], lambda: self.text, effort)
        return self._engine.get_function_address(entry)

    def machine(self, lanes: int, replacements: Mapping[int, Any] | None = None) -> Machine:
        """Memory for this many episodes. With `replacements`, as in `Image`, it may raise `Mismatch`."""
        image = Image(self.heap, replacements) if replacements else self._image
        return Machine(image, bytes(self._module.pool), lanes)

    def bail_out(self, number: int) -> BailOut:
        """The place that an entry point names by its result."""
        if number == OUT_OF_MEMORY:
            return BailOut("", 0, "more memory than compiled code is given")
        return list(self._module.bail_outs)[number - 1]

    def _settle(self, known: Knowledge, pass_seconds: float) -> None:
        for self.passes in range(1, _MOST_PASSES):
            self.heap = known.heap
            self._module = Module(deadline=time.process_time() + pass_seconds)
            self.heap.has_changed = False
            for name in self._entries:
                self._compile(name, known)
            self.heap.settle()
            if known.must_restart:
                known = known.restarted()
            elif not self.heap.has_changed:
                weights = '!0 = !{!"branch_weights", i32 2000, i32 1}'
                parts = [
                    f'target triple = "{cpu.TRIPLE}"',
                    *self._module.declarations.values(),
                    *self._module.functions,
                ]
                self.text = "\n".join([*parts, weights])
                return
        raise Unsupported("state whose types never settle, such as a tuple that holds the last such tuple")

    def _compile(self, name: str, known: Knowledge) -> None:
        cx = FrontEnd(known, self._module, name, self._is_strict)
        for edge in cx.attempt(
            lambda: cx.call(known.heap.describe(self._entries[name]), Scalar(int, "%lane"))
        ):
            edge.block.end = "ret i64 0"
        self._module.functions.append(cx.text(f"i64 @{name}"))


@contextlib.contextmanager
def _interpreter_tuned() -> Iterator[None]:
    """Inlining recurses deeply, and makes so many objects that full collections would slow it."""
    limit, thresholds = sys.getrecursionlimit(), gc.get_threshold()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        gc.set_threshold(*thresholds)
