"""Machine code on disk, keyed by everything that it was made from."""

import functools
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

import llvmlite

from farm.cache import Cache
from farm.kernels.codegen import cpu

_CACHE = Cache("kernels")
_TARGET = [llvmlite.__version__, cpu.TRIPLE, cpu.NAME, cpu.FEATURES, str(object.__basicsize__)]
_IMPORT_ROOT = Path(__file__).parents[__name__.count(".")]
_FARM_IMPORT = re.compile(rb"^\s*(?:from|import) (farm[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


def code_digest(*paths: Path) -> str:
    """Of these files or folders, and of every module of farm that they import, however indirectly."""
    waiting = [file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])]
    digests: dict[Path, bytes] = {}
    while waiting:
        file = waiting.pop()
        if file not in digests:
            digests[file], imported = _read(file)
            waiting += imported
    return hashlib.sha256(b"".join(sorted(digests.values()))).hexdigest()


def read_entry(key: Iterable[str]) -> bytes | None:
    """None if it is missing or damaged. LLVM would crash on damaged code."""
    return _CACHE.get([*_TARGET, *key])


def write_entry(key: Iterable[str], content: bytes) -> None:
    """Keeps the code for this processor."""
    _CACHE.put([*_TARGET, *key], content)


@functools.cache
def _read(file: Path) -> tuple[bytes, list[Path]]:
    """Once in a process, so that an upgrade under it cannot file old code under a new key."""
    source = file.read_bytes()
    modules = []
    for module, names in _FARM_IMPORT.findall(source):
        modules += [module, *(module + b"." + name for name in re.findall(rb"\w+", names))]
    files = [_IMPORT_ROOT / (module.decode().replace(".", "/") + ".py") for module in modules]
    return hashlib.sha256(source).digest(), [each for each in files if each.is_file()]
