"""Random calls of a network's layers: convolutions and attention."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from .draw import LAYER_FLOATS, MOST, Draw, most_multiply_adds

CHANNELS = (8, 16, 24, 32, 40, 48, 64, 96, 128, 144, 192, 256, 320, 384, 512, 768, 1024, 2048)
SIDES = (4, 7, 8, 13, 14, 16, 20, 28, 32, 40, 56, 64, 80, 112, 128, 160, 224, 256)
BATCHES = (1, 1, 1, 1, 2, 4, 8, 16, 32, 64)
CHANNELS_LAST = (0, 2, 3, 1)


class Convolution(NamedTuple):
    batch: int
    inputs: int
    outputs: int
    #: Of the input, and of the filter.
    sides: list[int]
    size: list[int]
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    padded: bool = True
    transposed: bool = False

    @property
    def padding(self) -> list[int]:
        return [self.padded * self.dilation * (taps - 1) // 2 for taps in self.size]

    @property
    def weight(self) -> list[int]:
        channels = (self.inputs, self.outputs) if self.transposed else (self.outputs, self.inputs)
        return [channels[0], channels[1] // self.groups, *self.size]

    def _output_side(self, side: int, taps: int, padding: int) -> int:
        lost = self.dilation * (taps - 1) - 2 * padding
        if self.transposed:
            return (side - 1) * self.stride + lost + 1
        return max((side - lost - 1) // self.stride + 1, 0)

    def fits(self, dtype: torch.dtype) -> bool:
        """Whether it has an output, and is small enough to time."""
        before = self.batch * math.prod(self.sides)
        after = self.batch * math.prod(map(self._output_side, self.sides, self.size, self.padding))
        weights = math.prod(self.weight)
        work = weights * (before if self.transposed else after)
        largest = max(before * self.inputs, after * self.outputs, weights)
        return after > 0 and work <= most_multiply_adds(dtype) and largest <= 2 * MOST


def _map(draw: Draw) -> list[int]:
    side = draw.one_of(*SIDES, *[draw.length(4, 256)] * 6)
    return [side, draw.one_of(side, side, side, side * 4 // 3)]


def _channels(draw: Draw) -> tuple[int, int]:
    inputs = draw.one_of(*CHANNELS)
    return inputs, draw.one_of(inputs, inputs, 2 * inputs, inputs // 2, draw.one_of(*CHANNELS))


def usual_layer(draw: Draw) -> Convolution:
    layer = Convolution(draw.one_of(*BATCHES), *_channels(draw), _map(draw), [3, 3])
    pointwise, colours = layer._replace(size=[1, 1]), draw.one_of(1, 3, 3)
    stem, step = draw.one_of((3, 1), (3, 2), (7, 2), (4, 4), (16, 16))
    groups = math.gcd(draw.one_of(2, 4, 8, 32), layer.inputs, layer.outputs)
    return draw.one_of(
        *[layer] * 5,
        *[pointwise] * 3,
        layer._replace(stride=2),
        pointwise._replace(stride=2),
        layer._replace(inputs=colours, size=[stem] * 2, stride=step, padded=stem > step),
        layer._replace(outputs=colours, size=draw.one_of([1, 1], [3, 3])),
        layer._replace(size=draw.one_of([5, 5], [1, 7], [7, 1], [3, 3]), padded=False),
        layer._replace(dilation=draw.one_of(2, 4, 12)),
        layer._replace(groups=groups, size=draw.one_of([1, 1], [3, 3], [3, 3])),
        layer._replace(size=[draw.one_of(2, 3, 4)] * 2, stride=2, transposed=True),
    )


def depthwise_layer(draw: Draw) -> Convolution:
    channels, rank = draw.one_of(*CHANNELS, *[draw.length(5, 1024)] * 4), draw.one_of(1, 2, 2, 2, 2)
    sides = _map(draw) if rank == 2 else [draw.length(16, 4096)]
    size = [draw.one_of(3, 3, 3, 5, 5, 7, 7 if rank == 2 else 31)] * rank
    stride, dilation = draw.one_of(*[(1, 1)] * 5, (2, 1), (2, 1), (1, 2))
    outputs = channels * draw.one_of(*[1] * 9, 2)
    batch = draw.one_of(*BATCHES)
    return Convolution(batch, channels, outputs, sides, size, stride, dilation, channels)


def signal_layer(draw: Draw) -> Convolution:
    sides, size = [draw.length(4, 32768)], [draw.one_of(1, 3, 3, 5, 7, 11)]
    layer = Convolution(draw.one_of(*BATCHES), *_channels(draw), sides, size)
    step = draw.one_of(2, 4, 5, 8)
    return draw.one_of(
        *[layer] * 3,
        *[layer._replace(dilation=draw.one_of(2, 3, 5, 16, 128))] * 2,
        layer._replace(stride=2, padded=False),
        layer._replace(inputs=1, size=[2 * step], stride=step, padded=False),
        layer._replace(outputs=1),
        layer._replace(size=[2 * step], stride=step, transposed=True),
    )


def odd_layer(draw: Draw) -> Convolution:
    """Each setting is at times extreme, whatever the others are."""
    rank, groups = draw.one_of(1, 2, 2, 2), draw.one_of(1, 1, draw.length(2, 256))
    inputs, outputs = (groups * draw.length(1, draw.one_of(4, 512 // groups)) for _ in range(2))
    sides = [draw.length(1, draw.one_of(6, 300, 300 if rank == 2 else 30_000)) for _ in range(rank)]
    size = [draw.length(1, draw.one_of(5, 31 if rank == 2 else 512)) for _ in range(rank)]
    return Convolution(
        draw.length(1, draw.one_of(4, 4096)),
        inputs,
        outputs,
        draw.one_of(sides, sides[:1] * rank),
        draw.one_of(size, size[:1] * rank, [3] * rank),
        stride=draw.one_of(1, 1, draw.length(2, 16)),
        dilation=draw.one_of(1, 1, 1, draw.length(2, 16)),
        groups=groups,
        padded=draw.one_of(True, False),
        transposed=draw.one_of(True, False, False, False),
    )


def convolution(kind: Callable[[Draw], Convolution], draw: Draw) -> str:
    dtype = draw.one_of(*LAYER_FLOATS)
    while not (layer := kind(draw)).fits(dtype):
        pass
    rank = len(layer.sides)
    # A signal's channels are last when it comes from a transformer.
    order = draw.one_of(None, None, CHANNELS_LAST if rank == 2 else (0, 2, 1))
    draw.signed("x", [layer.batch, layer.inputs, *layer.sides], dtype, order, odd=0.05)
    draw.signed("w", layer.weight, dtype, draw.one_of(order, order, None) if rank == 2 else None)
    arguments = ["x", "w"]
    if draw.one_of(True, False):
        arguments.append(draw.signed("bias", [layer.outputs], dtype))
    parameters = " ".join(arguments[1:])
    for name in ("stride", "dilation", "groups"):
        arguments += [f"{name}={getattr(layer, name)}"] * (getattr(layer, name) > 1)
    arguments += [f"padding={layer.padding}"] * any(layer.padding)
    code = f"F.conv{'_transpose' * layer.transposed}{rank}d({', '.join(arguments)})"
    return draw.at_times_backward(code, *[f"x {parameters}"] * 2, "x", parameters)


def attention(draw: Draw) -> str:
    dtype = draw.one_of(*LAYER_FLOATS)
    while True:
        batch, shared = draw.length(1, draw.one_of(1, 8, 512)), draw.length(1, 16)
        heads, tokens = shared * draw.one_of(1, 1, 1, draw.length(2, 8)), draw.length(2, 2048)
        width = draw.one_of(16, 32, 32, 64, 64, 64, 80, 128, draw.length(1, 512))
        # A sequence attends to itself, a new token to a cache, or a decoder to an encoder.
        others = [(1, draw.length(2, 8192)), (tokens, draw.length(1, 2048))]
        queries, keys = draw.one_of(*[(tokens, tokens)] * 3, *others)
        row = batch * heads * width
        is_small = row * max(queries, keys) <= MOST
        if is_small and 2 * row * queries * keys <= most_multiply_adds(dtype):
            break
    # The heads most often lie inside the tokens, as a projection leaves them.
    order = draw.one_of(None, (0, 2, 1, 3), (0, 2, 1, 3))
    draw.signed("q", [batch, heads, queries, width], dtype, order)
    for name in "kv":
        draw.signed(name, [batch, shared, keys, width], dtype, order if queries > 1 else None)
    options = draw.one_of("", "", ", mask", ", is_causal=True" * (queries > 1))
    if options == ", mask":
        shape = draw.one_of([batch, 1, 1, keys], [batch, 1, queries, keys], [queries, keys])
        if draw.one_of(True, False):
            draw.mask("mask", shape, odd=0)
        else:
            draw.signed("mask", draw.one_of(shape, [1, heads, queries, keys]), dtype)
    options += ", enable_gqa=True" * (heads > shared)
    return draw.at_times_backward(f"F.scaled_dot_product_attention(q, k, v{options})", "q k v")
