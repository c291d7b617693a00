"""Where this worker runs torch and onnxruntime. The supervisor says so in `FARM_DEVICE`."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from farm.errors import BadInput, MachineFault

if TYPE_CHECKING:
    import torch

GPU_SLOTS = 32
"""The fixed size of a batch on a GPU, where idle rows cost little."""
_ONNX_CUDA = "CUDAExecutionProvider"
_ONNX_CPU = "CPUExecutionProvider"

_kept_on_cpu = False


def is_on_gpu() -> bool:
    return _device_name() != "cpu"


@contextlib.contextmanager
def kept_on_cpu() -> Iterator[None]:
    """What is built meanwhile uses the CPU, even if this worker has a GPU."""
    global _kept_on_cpu
    _kept_on_cpu = True
    try:
        yield
    finally:
        _kept_on_cpu = False


def worker_device() -> "torch.device":
    """torch's device, set up so that results repeat."""
    import torch

    device = torch.device(_device_name())
    if device.type == "cuda":
        if not torch.backends.cuda.is_built():
            raise BadInput(
                f"torch finds no CUDA device, since {torch.__version__} was built without CUDA. Install a "
                "CUDA build of it, or use --device cpu."
            )
        if not torch.cuda.is_available():
            raise MachineFault("torch finds no CUDA device: the GPU is lost, or its driver is too old")
        # Until then it has no generators to seed.
        torch.cuda.init()
    if device.type != "cpu":
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.backends.cudnn.benchmark = False
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
    return device


def prepare_for_own_code() -> None:
    """For code that chooses its own device. Call it after the import, which may set torch's flags itself."""
    if is_on_gpu() and "torch" in sys.modules:
        worker_device()


def torch_generators() -> list[Any]:
    """torch's global generators, if it is loaded: the CPU's, and the GPU's."""
    torch = sys.modules.get("torch")
    if torch is None:
        return []
    devices = torch.get_device_module(_device_name()) if is_on_gpu() else torch.cuda
    return [torch.default_generator, *devices.default_generators]


def onnx_providers() -> list[Any]:
    """The worker's device, as onnxruntime's execution providers."""
    if not is_on_gpu():
        return [_ONNX_CPU]
    if not onnx_has_cuda():
        raise BadInput("onnxruntime finds no CUDA device. Install onnxruntime-gpu, or use --device cpu.")
    # Its default search times the algorithms, so its choice would depend on the GPU's other workers.
    return [(_ONNX_CUDA, {"cudnn_conv_algo_search": "DEFAULT", "use_tf32": 0}), _ONNX_CPU]


def onnx_has_cuda() -> bool:
    import onnxruntime

    return _ONNX_CUDA in onnxruntime.get_available_providers()


def require_providers(session: Any, providers: list[Any]) -> None:
    """onnxruntime would go on with the CPU, and so with other bits, when CUDA fails."""
    session.disable_fallback()
    if len(providers) > 1 and _ONNX_CUDA not in session.get_providers():
        raise MachineFault("onnxruntime could not start CUDA: the GPU is busy or lost, or cuDNN is missing")


@contextlib.contextmanager
def digest_of_outputs() -> Iterator[list[bytes]]:
    """Afterwards the list holds a digest of all that torch's modules gave meanwhile, if any was called."""
    found: list[bytes] = []
    torch = sys.modules.get("torch")
    if torch is None:
        yield found
        return
    digest = hashlib.sha256()

    def note(module: Any, inputs: Any, outputs: Any) -> None:
        for output in outputs if isinstance(outputs, tuple) else [outputs]:
            if isinstance(output, torch.Tensor):
                digest.update(output.detach().cpu().double().numpy().tobytes())
                found[:] = [digest.digest()]

    with torch.nn.modules.module.register_module_forward_hook(note):
        yield found


def _device_name() -> str:
    return "cpu" if _kept_on_cpu else os.environ.get("FARM_DEVICE") or "cpu"
