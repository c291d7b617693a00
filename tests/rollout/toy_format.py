"""A policy format in one module: a text file that holds `always N`, and the runtime that plays it."""

from pathlib import Path

import numpy as np

from farm.policies.artifact import ModelFile, PolicyArtifact
from farm.policies.formats import FORMATS, Format
from farm.policies.runtimes import Runtime


class AlwaysFormat(Format):
    def may_hold(self, path):
        return path.suffix == ".txt"

    def identify(self, path):
        return ModelFile(path, path.stem) if path.read_bytes().startswith(b"always ") else None

    def read(self, found, helper, imports):
        return PolicyArtifact(runtime=f"{__name__}:AlwaysRuntime", algorithm="a constant")

    def files(self, policy, helper, imports):
        return {"text": policy.source}


class AlwaysRuntime(Runtime):
    title = "a constant"

    def actor(self, policy, files, deterministic):
        return Always(int(Path(files["text"]).read_text().split()[1]))


class Always:
    fixed_slots = None
    uses_masks = False

    def __init__(self, action):
        self.action = action

    def act(self, slots, observations, masks, seeds, steps):
        return np.full(len(slots), self.action)


FORMATS.register(f"{__name__}:AlwaysFormat")
