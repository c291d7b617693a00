"""Files that hold a whole torch network: TorchScript, `torch.export`, and a module that was pickled."""

import hashlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from farm.policies.artifact import FoundPolicy, ModelFile
from farm.policies.formats.code import CodeFormat
from farm.policies.formats.objects import ObjectFormat, numbered_file
from farm.policies.objects import is_instance
from farm.policies.torch_files import Stub, read_torch_file


class TorchScriptFormat(ObjectFormat):
    title = "TorchScript"
    loader = "farm.policies.models.torch:load_script"
    suffixes = (".pt", ".pth", ".jit", ".ts", ".torchscript", ".zip")

    def identify(self, path: Path) -> ModelFile | None:
        file = read_torch_file(path)
        return numbered_file(path) if file and file.kind == "script" else None

    def capture(self, policy: Any, folder: Path, normalize: Any) -> FoundPolicy | None:
        if not is_instance(policy, "torch.jit", "ScriptModule"):
            return None
        import torch

        return _saved(torch.jit.save, policy, folder, getattr(policy, "original_name", "ScriptModule"))


class ExportFormat(ObjectFormat):
    title = "torch.export"
    loader = "farm.policies.models.torch:load_program"
    suffixes = (".pt2", ".pt")

    def identify(self, path: Path) -> ModelFile | None:
        file = read_torch_file(path)
        return numbered_file(path) if file and file.kind == "program" else None

    def capture(self, policy: Any, folder: Path, normalize: Any) -> FoundPolicy | None:
        if not is_instance(policy, "torch.export", "ExportedProgram"):
            return None
        import torch

        return _saved(torch.export.save, policy, folder, "ExportedProgram")


class PickledModuleFormat(CodeFormat):
    """`torch.save(module)`. Folders are not searched for these, since a critic would look the same."""

    title = "torch module"
    loader = "farm.policies.objects:unpickle"

    def claim(self, text: str) -> None:
        return None

    def capture(self, policy: Any, folder: Path, normalize: Any) -> None:
        return None

    def identify(self, path: Path) -> ModelFile | None:
        file = read_torch_file(path)
        state = file.content.state if file and isinstance(file.content, Stub) else None
        return numbered_file(path) if isinstance(state, dict) and "_modules" in state else None


def _saved(save: Callable[[Any, Any], None], policy: Any, folder: Path, name: str) -> FoundPolicy:
    content = io.BytesIO()
    save(policy, content)
    path = folder / f"{hashlib.sha256(content.getvalue()).hexdigest()}.pt"
    path.write_bytes(content.getvalue())
    return FoundPolicy(name, path=path)
