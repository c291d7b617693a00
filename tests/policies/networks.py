"""Torch policies in the styles of other libraries, and their exports."""

import warnings

import torch
from torch import nn


def mlp(inputs=5, outputs=4, *after, activation=nn.ELU):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(inputs, 16), activation(), nn.Linear(16, outputs), *after)


class Wrapped(nn.Module):
    """`function(network, *inputs)`."""

    def __init__(self, network, function):
        super().__init__()
        self.network, self.function = network, function

    def forward(self, obs):
        return self.function(self.network, obs)


class Explicit(nn.Module):
    """The state is passed in and out, as in rsl_rl's ONNX export."""

    def __init__(self, kind=nn.LSTM):
        super().__init__()
        self.head = mlp(8, 2)
        self.rnn = kind(5, 8, 2)

    def forward(self, obs, h_in, c_in):
        x, (h, c) = self.rnn(obs.unsqueeze(0), (h_in, c_in))
        return self.head(x.squeeze(0)), h, c


class ExplicitGru(Explicit):
    def __init__(self):
        super().__init__(nn.GRU)

    def forward(self, obs, hidden):
        x, hidden = self.rnn(obs.unsqueeze(0), hidden)
        return self.head(x.squeeze(0)), hidden


class InBuffers(Explicit):
    """The state is changed in place, as in rsl_rl's TorchScript export."""

    def __init__(self):
        super().__init__()
        self.register_buffer("hidden", torch.zeros(2, 1, 8))
        self.register_buffer("cell", torch.zeros(2, 1, 8))

    def forward(self, obs):
        x, (h, c) = self.rnn(obs.unsqueeze(0), (self.hidden, self.cell))
        self.hidden[:] = h
        self.cell[:] = c
        return self.head(x.squeeze(0))

    @torch.jit.export
    def forget(self):
        self.hidden[:] = 0.0
        self.cell[:] = 0.0


class InAttribute(Explicit):
    state = None

    def forward(self, obs):
        x, self.state = self.rnn(obs.unsqueeze(0), self.state)
        return self.head(x.squeeze(0))


class Optional(Explicit):
    def forward(self, obs, state=None):
        x, state = self.rnn(obs.unsqueeze(0), state)
        return self.head(x.squeeze(0)), state


class Clock(nn.Module):
    """Its state is a Python integer."""

    def __init__(self):
        super().__init__()
        self.network, self.time = mlp(5, 2), 0

    def forward(self, obs):
        self.time += 1
        return self.network(obs) * (self.time % 3)


def export(kind, module, path, *examples, **options):
    """With the real exporters. Returns the path."""
    examples = examples or (torch.zeros(1, 5),)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        if kind == "script":
            torch.jit.script(module).save(path)
        elif kind == "trace":
            torch.jit.trace(module, examples).save(path)
        elif kind == "export":
            with path.open("wb") as file:
                torch.export.save(torch.export.export(module, examples), file)
        elif kind == "pickle":
            torch.save(module, path)
        else:
            torch.onnx.export(module, examples, path, **{"dynamo": False, "opset_version": kind} | options)
    return path
