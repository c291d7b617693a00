"""Convolutions, one image at a time.

Every output is its bias plus its products, added in the order of the taps with one FMA each. Vectors run
across output channels, never along a sum, so the bits are the same for every vector width.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from farm.kernels.codegen.cpu import LANES, REGISTERS
from farm.kernels.codegen.flow import Variable, loop
from farm.kernels.codegen.kernel import Kernel
from farm.kernels.codegen.memory import Array, Packed, Record, aligned_zeros
from farm.kernels.codegen.values import Value, at_most, fma
from farm.kernels.network import OVERHANG

_VECTORS = 2
_PANEL = _VECTORS * LANES
_PIXELS = 5 if REGISTERS == 16 else 10
"""A block of this many pixels and `_PANEL` channels keeps its sums in registers."""

_LAYER = Record(
    source=Array(np.float32),
    target=Array(np.float32),
    weights=Array(np.float32),
    corners=Array(np.int64),
    taps=Array(np.int64),
    pixels=int,
    channels=int,
    tap_count=int,
)


def windows(
    image: np.ndarray, size: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> np.ndarray:
    """A view of each window over the last axes of `image`. The windows' own axes come last."""
    spans = [(length - 1) * step + 1 for length, step in zip(size, dilation, strict=True)]
    every = sliding_window_view(image, spans, axis=tuple(range(-len(spans), 0)))  # type: ignore[call-overload]
    index: Any = (..., *(slice(None, None, step) for step in (*stride, *dilation)))
    return np.asarray(every[index])


def corners_and_taps(
    places: np.ndarray, size: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Where each window starts, in the output's shape, and the offsets within one, channels last.

    `places` has the position of each value in memory, channels first, and must be evenly spaced on each axis.
    """
    every = np.moveaxis(windows(places, size, stride, dilation), 0, -1)
    index: Any = (..., *[0] * places.ndim)
    first = every[(0,) * len(size)].ravel()
    return every[index], first - first[0]


def pack(
    source: np.ndarray,
    target: np.ndarray,
    corners: np.ndarray,
    taps: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
) -> Packed:
    """For `kernel`. `weight` is (channels, taps). `target` gets (corners, channels), and `OVERHANG` more."""
    if weight.shape != (len(bias), len(taps)):
        raise ValueError(f"Weights of shape {weight.shape} do not fit {len(taps)} taps.")
    whole = np.pad(np.column_stack([bias, weight]), [(0, -len(bias) % _PANEL), (0, 0)])
    weights = aligned_zeros(whole.size)
    weights[:] = whole.reshape(-1, _PANEL, 1 + len(taps)).transpose(0, 2, 1).ravel()
    return _LAYER.pack(
        source=source,
        target=target,
        weights=weights,
        corners=np.ascontiguousarray(corners, np.int64),
        taps=np.ascontiguousarray(taps, np.int64),
        pixels=corners.size,
        channels=len(bias),
        tap_count=len(taps),
    )


def _convolve(layer: SimpleNamespace, _: Value) -> None:
    panels = (layer.channels + (_PANEL - 1)) // _PANEL
    for done in loop(panels):
        # The last panel spills into the next pixel's channels, so it goes first.
        channel = (panels - 1 - done) * _PANEL
        biases = layer.weights + channel * (1 + layer.tap_count)
        for first in loop(layer.pixels, _PIXELS):
            pixels = [at_most(first + each, layer.pixels - 1) for each in range(_PIXELS)]
            corners = [layer.source + layer.corners[pixel] for pixel in pixels]
            sums = [[Variable(biases.load(vector * LANES)) for vector in range(_VECTORS)] for _ in pixels]
            for tap in loop(layer.tap_count):
                offset = layer.taps[tap]
                weights = [biases.load((tap + 1) * _PANEL + vector * LANES) for vector in range(_VECTORS)]
                for corner, totals in zip(corners, sums, strict=True):
                    value = corner[offset]
                    for weight, total in zip(weights, totals, strict=True):
                        total.set(fma(value, weight, total))
            for pixel, totals in zip(pixels, sums, strict=True):
                for vector, total in enumerate(totals):
                    layer.target.store(pixel * layer.channels + channel + vector * LANES, total)


kernel = Kernel(_convolve, [_LAYER, int])


@dataclass(frozen=True)
class Convolution:
    """In two dimensions, with no padding or dilation, and followed by ReLU."""

    weight: np.ndarray
    """float32, (outputs, inputs, height, width)."""
    bias: np.ndarray
    stride: tuple[int, int]


class PackedConvolutions:
    """A stack such as NatureCNN's. It holds its own workspace, so two threads cannot share it."""

    def __init__(self, layers: Sequence[Convolution], shape: tuple[int, ...]) -> None:
        """`shape` is an image's channels, height and width."""
        self._shape = tuple(shape)
        self._images = [_blank_image(*shape)]
        self._records = [self._pack(layer) for layer in layers]

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """A row of features for each image, flattened as torch does."""
        if images.shape[1:] != self._shape:
            raise ValueError(f"Expected images of shape {self._shape}, but got {images.shape[1:]}.")
        result = self._images[-1].transpose(2, 0, 1)
        features = np.empty((len(images), *result.shape), np.float32)
        for row, image in enumerate(images.transpose(0, 2, 3, 1)):
            self._images[0][:] = image
            for record, target in zip(self._records, self._images[1:], strict=True):
                kernel.call(record, 1)
                np.maximum(target, 0, out=target)
            features[row] = result
        return features.reshape(len(images), result.size)

    def _pack(self, layer: Convolution) -> Packed:
        source = self._images[-1]
        places = np.arange(source.size).reshape(source.shape).transpose(2, 0, 1)
        outputs, inputs, rows, columns = layer.weight.shape
        height, width, channels = source.shape
        if inputs != channels or rows > height or columns > width or min(layer.stride) < 1:
            raise ValueError(f"A convolution of shape {layer.weight.shape} does not fit {places.shape}.")
        corners, taps = corners_and_taps(places, (rows, columns), layer.stride, (1, 1))
        self._images.append(_blank_image(outputs, *corners.shape))
        weight = layer.weight.transpose(0, 2, 3, 1).reshape(outputs, -1)
        return pack(source, self._images[-1], corners, taps, weight, layer.bias)


def _blank_image(channels: int, height: int, width: int) -> np.ndarray:
    size = height * width * channels
    return aligned_zeros(size + OVERHANG)[:size].reshape(height, width, channels)
