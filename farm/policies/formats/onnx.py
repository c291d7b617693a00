"""ONNX files, as Isaac Lab, MuJoCo Playground, Unity ML-Agents, d3rlpy and `torch.onnx` write them."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from farm.errors import BadInput
from farm.helper import Helper
from farm.inputs.digests import read_file_ref
from farm.policies.artifact import FoundPolicy, ModelFile, PolicyArtifact, remedy_for_pointer
from farm.policies.cache import POLICY_CACHE
from farm.policies.formats.objects import ObjectFormat, numbered_file

_VERSION_FIELD = 0x08
_NEXT_FIELDS = b"\x12\x1a\x22\x28\x32\x3a\x42"
"""A model starts with its version, and then its producer, domain, description, graph or operator sets."""


class OnnxFormat(ObjectFormat):
    title = "ONNX"
    loader = "farm.policies.models.onnx:OnnxModel"
    suffixes = (".onnx",)

    def identify(self, path: Path) -> ModelFile | None:
        with path.open("rb") as file:
            start = file.read(3)
        if len(start) == 3 and start[0] == _VERSION_FIELD and 3 <= start[1] < 32 and start[2] in _NEXT_FIELDS:
            return numbered_file(path)
        if path.suffix.lower() == ".onnx" and not start.startswith(b"PK"):
            remedy = remedy_for_pointer(path) or "Copy it again, or wait until it is written."
            raise BadInput(f"{path} is not a whole ONNX file. {remedy}")
        return None

    def read(self, found: FoundPolicy, helper: Helper, imports: Sequence[str]) -> PolicyArtifact:
        policy = super().read(found, helper, imports)
        assert found.path and policy.source
        key = ["external weights", policy.source.sha256]
        names = POLICY_CACHE.get(key, list[str])
        if names is None:
            names = helper.call("farm.policies.models.onnx:external_files", str(found.path))
            POLICY_CACHE.put(key, names)
        files = {name: found.path.parent / name for name in names}
        for name, file in files.items():
            if Path(name).is_absolute() or ".." in Path(name).parts or not file.is_file():
                raise BadInput(
                    f"{found.path} keeps its weights in {name}, which is not in its folder. Copy that file "
                    "there, or export the model again with external_data=False."
                )
        return replace(policy, attachments={name: read_file_ref(file) for name, file in files.items()})
