"""Where this worker runs torch and onnxruntime. The supervisor says so in `FARM_DEVICE`."""

import os
from typing import TYPE_CHECKING, Any

from farm.errors import BadInput

if TYPE_CHECKING:
    import torch


def worker_device() -> "torch.device":
    """torch's device, set up so that results repeat."""
    import torch

    device = torch.device(_device_name())
    if device.type == "cuda":
        if not torch.cuda.is_available():
            raise BadInput("torch finds no CUDA device. Install a CUDA build of it, or use --device cpu.")
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.backends.cudnn.benchmark = False
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    return device


def onnx_providers() -> list[Any]:
    """The same, as onnxruntime's execution providers."""
    import onnxruntime

    kind, _, index = _device_name().partition(":")
    if kind != "cuda":
        return ["CPUExecutionProvider"]
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        raise BadInput("onnxruntime finds no CUDA device. Install onnxruntime-gpu, or use --device cpu.")
    options = {"device_id": int(index or 0), "cudnn_conv_algo_search": "DEFAULT", "use_tf32": 0}
    return [("CUDAExecutionProvider", options), "CPUExecutionProvider"]


def _device_name() -> str:
    return os.environ.get("FARM_DEVICE") or "cpu"
