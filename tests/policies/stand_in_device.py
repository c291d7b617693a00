"""A second torch device, `standin`, for machines with no GPU. Importing this changes torch for good.

It is a real device to torch's dispatcher, so TorchScript sees it too. It computes on the CPU, but refuses
what CUDA does: tensors of two devices in one operation, another device's generator, and `.numpy()`.
"""

import os
import types
from collections import Counter

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
GENERATOR = torch.Generator()
GENERATOR.seed()
copies = Counter()
"""How many went "in" to the device, and came "out"."""
_ERROR = float(os.environ.get("STAND_IN_ERROR", 0))
"""How far, relatively, its products are from the CPU's."""
_INDEXING = (
    aten.index.Tensor,
    aten.index_put_.default,
    aten.index_put.default,
    aten._index_put_impl_.default,
)


class _Module(backend_registration._DummyBackendModule, types.ModuleType):
    default_generators = (GENERATOR,)

    def manual_seed_all(self, seed):
        GENERATOR.manual_seed(seed)


backend_registration._setup_privateuseone_for_python_backend("standin", _Module("standin"))
DEVICE = torch.device("standin", 0)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __deepcopy__(self, memo):
        copy = OnDevice(self.held.clone())
        is_parameter = isinstance(self, torch.nn.Parameter)
        return memo.setdefault(
            id(self), torch.nn.Parameter(copy, self.requires_grad) if is_parameter else copy
        )

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, _, arguments=(), options=None):
        return _run(operation, arguments, options or {})


def _run(operation, arguments, options):
    if operation is aten.copy_.default:
        target, source = arguments[:2]
        if isinstance(target, OnDevice) != isinstance(source, OnDevice):
            copies["in" if isinstance(target, OnDevice) else "out"] += 1
        _held(target).copy_(_held(source))
        return target
    _require_one_device(operation, arguments, options)
    on_cpu = tree_map(_held, options)
    if torch.Tag.nondeterministic_seeded in operation.tags:
        result = _draw(operation, tree_map(_held, arguments), on_cpu)
    else:
        result = _FUSED.get(operation, operation)(*tree_map(_held, arguments), **on_cpu)
    if (options.get("device") or DEVICE).type == "cpu":
        copies["out"] += operation is aten._to_copy.default
        return result
    if operation in (aten.addmm.default, aten.convolution.default):
        result *= 1 + _ERROR
    result = tree_map(lambda each: OnDevice(each) if isinstance(each, torch.Tensor) else each, result)
    return return_and_correct_aliasing(operation, arguments, options, result)


def _held(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.held if isinstance(value, OnDevice) else value


def _require_one_device(operation, arguments, options):
    """As on CUDA, a scalar or an index may be on the CPU."""
    checked = [arguments[0], arguments[2:]] if operation in _INDEXING else [arguments, options]
    for each in tree_leaves(checked):
        if isinstance(each, torch.Tensor) and not isinstance(each, OnDevice) and each.ndim:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}")


def _draw(operation, arguments, options):
    if options.get("generator") is not None:
        raise RuntimeError("Expected a 'standin' device type for generator but found 'cpu'")
    saved = torch.get_rng_state()
    torch.set_rng_state(GENERATOR.get_state())
    try:
        return operation(*arguments, **options)
    finally:
        GENERATOR.set_state(torch.get_rng_state())
        torch.set_rng_state(saved)


def _lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    gates = input_gates + hidden_gates + (0 if input_bias is None else input_bias + hidden_bias)
    entering, kept, new, leaving = gates.chunk(4, 1)
    cell = kept.sigmoid() * cell + entering.sigmoid() * new.tanh()
    return leaving.sigmoid() * cell.tanh(), cell, gates


_FUSED = {aten._thnn_fused_lstm_cell.default: _lstm_cell}
"""What torch calls only on an accelerator."""


def _maker(operation):
    def make(*arguments, **options):
        return OnDevice(operation(*arguments, **options | {"device": "cpu", "pin_memory": False}))

    return make


_library = torch.library.Library("aten", "IMPL")
_library.impl("empty.memory_format", _maker(aten.empty.memory_format), "PrivateUse1")
_library.impl("empty_strided", _maker(aten.empty_strided.default), "PrivateUse1")
_library.impl(
    "_copy_from",
    lambda source, target, _=False: _run(aten.copy_.default, (target, source), {}),
    "PrivateUse1",
)
_library.impl("arange.start_step", _maker(aten.arange.start_step), "PrivateUse1")
_library.impl("arange", _maker(aten.arange.default), "PrivateUse1")


def _load_script(file, map_location, load=torch.jit.load):
    """torch's own loader would allocate the device's memory itself."""
    module = load(file, "cpu")
    for part in module.modules():
        for name, weight in list(part._parameters.items()):
            part._parameters[name] = weight.detach().to(map_location)
    return module


torch.jit.load = _load_script
