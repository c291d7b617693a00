"""What has been made of policies' files, kept by content so that each is loaded only once."""

import functools
import hashlib
import importlib.util
from pathlib import Path

from farm.cache import Cache, source_digest
from farm.policies.artifact import KERNEL, KernelChoice, PolicyArtifact
from farm.work import FileRef

POLICY_CACHE = Cache("policies")
"""For what formats make of files, and for the files that they give to workers."""
_VERSION_FILES = {
    "stable_baselines3": "version.txt",
    "sb3_contrib": "version.txt",
    "torch": "version.py",
    "onnxruntime": "__init__.py",
}

Loaded = tuple[PolicyArtifact, FileRef]
"""What an SB3 model tells, and its network or else the model without its optimisers. That file is a copy,
since training may overwrite the source."""


def cache_key(source: FileRef, kernel: KernelChoice) -> list[str]:
    """For a `Loaded`."""
    return [source.sha256, kernel, source_digest(), library_versions()]


def runtime_files(loaded: Loaded) -> dict[str, FileRef]:
    """Its file, under the key by which the policy's runtime asks."""
    policy, file = loaded
    return {"network" if policy.runtime == KERNEL else "model": file}


@functools.cache
def library_versions() -> str:
    """For a cache key. Reading the libraries' files is far quicker than importing them."""
    digest = hashlib.sha256()
    for package, name in _VERSION_FILES.items():
        found = importlib.util.find_spec(package)
        if found and found.origin and (file := Path(found.origin).with_name(name)).is_file():
            digest.update(file.read_bytes())
    return digest.hexdigest()
