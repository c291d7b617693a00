"""Torch code and its ONNX exports give torch's own outputs on farm's kernels, in any batch."""

import io
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from farm.kernels.dense import TILE
from farm.kernels.network import Head, Network
from farm.kernels.policy import PackedPolicy
from farm.policies.graph.from_torch import Tracer
from farm.policies.graph.tensors import Graph, Unreadable
from farm.policies.graph.to_network import graph_to_network
from farm.spaces import Space
from tests.kernels.networks import box


class Calls(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, x):
        return self.function(x, *self.parts)


def between_layers(*modules):
    return nn.Sequential(nn.Linear(6, 10), *modules, nn.Linear(10, 3))


def trained(norm):
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    return norm


def write_in_place(x, layer):
    y = torch.zeros(len(x), 6)
    y[:, 1:4] = x[:, :3]
    y[:, 4:] += x[:, 4:] * 2
    return layer(y).relu_()


def attend(x, attention):
    tokens = x.reshape(-1, 3, 2)
    return attention(tokens, tokens, tokens, need_weights=False)[0]


def residual_block(x, first, second):
    x = functional.max_pool2d(first(x), 3, 2, 1)
    return x + second(x.relu())


ACTIVATIONS = [
    *(nn.ReLU, nn.Tanh, nn.ELU, nn.SiLU, nn.Sigmoid, nn.LeakyReLU, nn.GELU, nn.Mish, nn.SELU, nn.Softplus),
    *(nn.Softsign, nn.Hardtanh, nn.Hardswish, nn.ReLU6, nn.PReLU, nn.LogSigmoid),
]
VECTOR, IMAGE = (6,), (3, 13, 11)
CASES = {
    **{kind.__name__: (VECTOR, lambda kind=kind: between_layers(kind())) for kind in ACTIVATIONS},
    "parameters": (VECTOR, lambda: between_layers(nn.LeakyReLU(0.3), nn.ELU(0.4), nn.GELU("tanh"))),
    "layer norm": (VECTOR, lambda: between_layers(nn.LayerNorm(10), nn.Dropout())),
    "batch norm": (VECTOR, lambda: between_layers(trained(nn.BatchNorm1d(10)))),
    "softmax": (VECTOR, lambda: between_layers(nn.Softmax(-1), nn.Linear(10, 10), nn.LogSoftmax(-1))),
    "normaliser": (VECTOR, lambda: Calls(lambda x, f: f(((x - 1e3) / 7).clamp(-143, 5)), between_layers())),
    "slices": (
        VECTOR,
        lambda: Calls(lambda x, f: torch.cat([f(x).chunk(2, -1)[0], x[:, ::2]], 1), nn.Linear(6, 8)),
    ),
    "symlog": (VECTOR, lambda: Calls(lambda x: x.sign() * (x.abs() + 1).log() + x.sin() * x.cos() ** 2)),
    "unit length": (VECTOR, lambda: Calls(functional.normalize)),
    "where": (VECTOR, lambda: Calls(lambda x: torch.where(x > 0.2, x.exp(), -x.floor()))),
    "argmax": (VECTOR, lambda: Calls(lambda x, f: f(x).argmax(1), nn.Linear(6, 5))),
    "duelling": (VECTOR, lambda: Calls(lambda x, f: x[:, :1] + f(x) - f(x).mean(1, True), nn.Linear(6, 4))),
    "in place": (VECTOR, lambda: Calls(write_in_place, nn.Linear(6, 4, bias=False))),
    "attention": (VECTOR, lambda: Calls(attend, nn.MultiheadAttention(2, 1, batch_first=True))),
    "convolutions": (
        IMAGE,
        lambda: nn.Sequential(
            nn.Conv2d(3, 21, (4, 3), (2, 1), padding=1),
            trained(nn.BatchNorm2d(21)),
            nn.ReLU(),
            nn.Conv2d(21, 6, 2, dilation=2, groups=3, bias=False),
            nn.GroupNorm(2, 6),
            nn.AvgPool2d(2, padding=1, count_include_pad=False),
            nn.Flatten(),
            nn.Linear(90, 4),
        ),
    ),
    "residual": (
        IMAGE,
        lambda: Calls(residual_block, nn.Conv2d(3, 5, 3), nn.Conv2d(5, 5, 3, padding="same")),
    ),
    "dense before convolution": (
        VECTOR,
        lambda: nn.Sequential(
            nn.Linear(6, 12),
            nn.Tanh(),
            nn.Unflatten(1, (2, 6)),
            nn.Conv1d(2, 3, 3, padding=1, padding_mode="reflect"),
        ),
    ),
    "image and vector": (
        IMAGE,
        lambda: Calls(
            lambda x, f: torch.cat([f(x / 255).mean((2, 3)), x[:, 0, 0, :2]], 1), nn.Conv2d(3, 2, 5)
        ),
    ),
}


def case(name):
    torch.manual_seed(0)
    shape, make = CASES[name]
    return make().eval(), torch.randn(TILE + 3, *shape)


def network_of(outputs, shape):
    network = graph_to_network(
        outputs, Space("Box", shape, "float32"), Head("fixed", box(outputs.cells.size))
    )
    return Network.decode(network.encode())


def traced(module, example):
    graph = Graph(example.numel())
    tracer = Tracer(graph)
    tracer.mark(example, graph.inputs.reshape(*example.shape))
    with tracer.running():
        result = module(example)
    return network_of(tracer.read(result), example.shape[1:])


def exported(module, example, opset):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    from farm.policies.graph.from_onnx import read_onnx

    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, (example,), file, input_names=["x"], output_names=["y"], opset_version=opset, dynamo=False
        )
    graph = Graph(example.numel())
    feeds = {"x": graph.inputs.reshape(*example.shape)}
    result = read_onnx(onnx.load_from_string(file.getvalue()), graph, feeds, ["y"])["y"]
    return network_of(result, example.shape[1:])


def outputs_of(policy, inputs):
    rows = np.arange(len(inputs))
    return policy.act(inputs.numpy(), None, rows, 0 * rows)[0]


READERS = {"torch": traced, "opset 14": partial(exported, opset=14), "opset 20": partial(exported, opset=20)}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", CASES)
def test_outputs_are_torchs_and_have_the_same_bits_in_any_batch(name, reader):
    module, inputs = case(name)
    policy = PackedPolicy.of(READERS[reader](module, inputs[:1].clone()), deterministic=True)
    whole = outputs_of(policy, inputs)
    expected = module(inputs).detach().reshape(len(inputs), -1).numpy()
    np.testing.assert_allclose(whole, expected, rtol=2e-5, atol=2e-5)
    for rows in ([5], [9, 2, 4], list(range(TILE - 1, 4, -1))):
        assert outputs_of(policy, inputs[rows]).tobytes() == whole[rows].tobytes()


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", ["Tanh", "SiLU", "ELU", "LeakyReLU"])
def test_a_chain_of_layers_is_the_plain_dense_network_whatever_it_came_from(name, reader):
    module, inputs = case(name)
    network = READERS[reader](module, inputs[:1].clone())
    assert network.is_dense
    assert [layer.bias.tolist() for layer in network.layers] == [each.bias.tolist() for each in module[::2]]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x if x.sum() > 100 else -x, "control flow"),
        (lambda x: x[x > -100], "control flow"),
        (lambda x: x * torch.from_numpy(np.clip(x.numpy(), 100, None)), "outside torch"),
        (lambda x: x + torch.randn(6), "random"),
        (lambda x: (x.double() + 1e9).float(), "float64"),
        (lambda x: x.cumsum(1), "cumsum"),
        (lambda x: x[:, x.argmax(1)], "control flow"),
    ],
)
def test_what_one_call_cannot_show_stays_off_the_kernel(function, reason):
    with pytest.raises(Unreadable, match=reason):
        traced(function, torch.randn(1, 6))


def test_an_unknown_operator_does_no_harm_off_the_actions_path():
    assert traced(lambda x: (x.cumsum(1), torch.randn(3), x.tanh())[2], torch.randn(1, 6)).program
