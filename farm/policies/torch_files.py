"""What a file of torch's holds, as far as that can be told without torch and without running any of it."""

import contextlib
import functools
import io
import pickle
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from farm.errors import BadInput

_MOST_PICKLED_BYTES = 2**26
_ZIP_MAGIC = b"PK\x03\x04"
_LEGACY_MAGIC = b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19"
"""Before torch 1.6, a file was this pickle, two more about the format, and then the object's."""
_PROGRAM_MEMBERS = ("archive_format", "serialized_exported_program.json")


@dataclass(frozen=True)
class Weight:
    """Stands for a tensor."""

    shape: tuple[int, ...]


class Stub:
    """Stands for any other pickled object."""

    origin = ""
    state: Any = None

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *_: Any) -> "Stub":
        return self

    __setitem__ = append = extend = __call__


@dataclass(frozen=True)
class TorchFile:
    kind: Literal["script", "program", "pickle"]
    content: Any = None
    """For a pickle, its outline: dicts, lists and plain values, with `Weight` and `Stub` for the rest."""


def read_torch_file(path: Path) -> TorchFile | None:
    """None for a file of another kind. One that was cut short is `BadInput`."""
    status = path.stat()
    return _read(path, status.st_mtime_ns, status.st_size)


def shapes_of(outline: Any) -> dict[str, tuple[int, ...]]:
    """The tensors of a state dict. Empty for anything else."""
    if not isinstance(outline, dict) or not all(isinstance(each, Weight) for each in outline.values()):
        return {}
    return {str(key): each.shape for key, each in outline.items()}


@functools.lru_cache(maxsize=4)
def _read(path: Path, *_version: int) -> TorchFile | None:
    with path.open("rb") as file:
        start = file.read(256)
        if start.startswith(_LEGACY_MAGIC):
            file.seek(0)
            return TorchFile("pickle", _outline(io.BytesIO(file.read(_MOST_PICKLED_BYTES)), skipped=3))
        if not start.startswith(_ZIP_MAGIC):
            return None
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_archive(archive)
        except (zipfile.BadZipFile, EOFError, NotImplementedError, RuntimeError) as error:
            if path.suffix.lower() == ".zip" or not (
                b"/data" in start or path.suffix.lower().startswith(".pt")
            ):
                return None
            raise BadInput(
                f"{path} is not a whole torch file ({error}). Copy it again, or wait until it is written."
            ) from error


def _read_archive(archive: zipfile.ZipFile) -> TorchFile | None:
    members = {member.filename.split("/", 1)[-1]: member for member in archive.infolist()}
    if any(name in members for name in _PROGRAM_MEMBERS):
        return TorchFile("program")
    if "data.pkl" not in members:
        return None
    if "constants.pkl" in members:
        return TorchFile("script")
    with archive.open(members["data.pkl"]) as pickled:
        return TorchFile("pickle", _outline(io.BytesIO(pickled.read(_MOST_PICKLED_BYTES))))


class _OutlineUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, *_: Weight(tuple(shape))
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        return type("Stub", (Stub,), {"origin": f"{module}.{name}"})

    def persistent_load(self, _: Any) -> None:
        return None


def _outline(pickled: IO[bytes], skipped: int = 0) -> Any:
    with contextlib.suppress(Exception):
        for _ in range(skipped):
            _OutlineUnpickler(pickled).load()
        return _OutlineUnpickler(pickled).load()
    return None
