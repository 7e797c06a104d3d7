"""Sample calls of each op under the switch. They are its parity test and its benchmark cases.

`operands.py` has the tensors that they name.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .switched import BACKWARD, BOTH

#: The elements at which a call is taken or left, as listed here.
SIZE = 1_000_000


class Samples(NamedTuple):
    """A call is listed under every op that takes part of it."""

    taken: Sequence[str]
    left: Sequence[str] = ()


_NORMALISE = "F.batch_norm({}, mean, variance, weight, bias, training={})"
_SCATTER = "nodes_{0}.{1}(0, to_{0}[:, None].expand(-1, {0}), messages_{0}{2})"
_ATTEND = "F.scaled_dot_product_attention({})"
_UPSAMPLE = "F.interpolate(maps, scale_factor=2, mode='bilinear')"

SAMPLES = {
    "sum": Samples(
        [
            "rows_of_3.sum(1)",
            "nhwc6.sum((0, 2))",
            "mask.sum()",
            "mask.sum(0)",
            "mask.sum(1)",
            "rows_of_2.sum(1)",
            "rows_of_4.sum(1)",
            "rows_of_5.sum(1)",
            "rows_of_3.sum(0)",
        ],
        ["x.sum()", "x.sum(0)"],
    ),
    "mean": Samples(
        ["rows_of_3.mean(1)", "bfloats.mean(1)", *(f"rows_of_{n}.mean(1)" for n in (2, 4, 5))],
        ["x.mean(1)"],
    ),
    "count_nonzero": Samples(["x.count_nonzero()", "x.count_nonzero(1)"]),
    "nonzero": Samples(["x.nonzero()", "torch.where(longs == 0)", "sparse.nonzero()"]),
    "where": Samples(
        [
            "torch.where(mask, a, b)",
            "torch.where(mask, x, 0.0)",
            BACKWARD + "torch.where(mask, x, 0.0)",
        ],
        ["torch.where(mask, a, turned.t())"],
    ),
    "eq": Samples(
        [
            "x == 1.5",
            "a == b",
            "x.isfinite()",
            "longs == 0",
            "torch.where(longs == 0)",
            "small == 1.5",
        ]
    ),
    "ne": Samples(["x != 1.5", "x.isfinite()", "small != 1.5"]),
    "lt": Samples(
        ["x < 1.5", "a < b", "a < row", "column < row", "longs < longs2", "small < small2"],
        ["bytes < bytes2"],
    ),
    "le": Samples(["x <= 1.5", "small <= 1.5"]),
    "gt": Samples(["x > 1.5", "bfloats > 0", "bytes > 0", "small > 0"]),
    "ge": Samples(["x >= 1.5", "small >= small2"]),
    "isnan": Samples(["x.isnan()"]),
    "isinf": Samples(["x.isinf()"]),
    "bitwise_and": Samples(["column_mask & row_mask"], ["mask & rare"]),
    "bitwise_or": Samples(["column_mask | row_mask"]),
    "bitwise_xor": Samples(["column_mask ^ row_mask"]),
    "any": Samples(["clear.any()", "clear.any(0)", "clear.any(1)"]),
    "all": Samples(["full.all()", "masks_of_3.all(1)"]),
    "index": Samples(
        [
            "x[mask]",
            "a[:, row_mask]",
            "points[numbers]",
            "x[rare]",
            "x[runs]",
            "rows_of_3[keep]",
            "x.t()[mask.t()]",
            "x.view(-1)[numbers]",
            "points[:, 0][numbers]",
            "points[numbers, axes]",
        ],
    ),
    "index_select": Samples(
        ["points.index_select(0, numbers)", "points[:, :1].index_select(0, numbers)"],
        ["nodes_64.index_select(0, to_64)"],
    ),
    "index_put": Samples(
        [
            "x[mask] = values",
            "nodes_3.index_put((to_3,), messages_3, True)",
            BACKWARD + "x[mask]",
            BACKWARD + "rows_of_3[keep]",
        ]
    ),
    "masked_select": Samples(["x.masked_select(mask)", "x.masked_select(rare)"]),
    "masked_scatter": Samples(["x.masked_scatter(mask, a)", BACKWARD + "x.masked_select(mask)"]),
    "masked_fill": Samples(
        [
            "x.masked_fill(mask, 0)",
            "x[mask] = 0",
            "x.masked_fill_(mask, 0)",
            "x.masked_fill(row_mask, 0)",
            "x.masked_fill_(row_mask, 0)",
            "x.masked_fill_(runs, 0)",
            BACKWARD + "x.masked_fill(mask, 0)",
        ]
    ),
    "copy": Samples(
        [
            "mask.float()",
            "x * mask",
            "x.t().contiguous()",
            "nhwc.contiguous()",
            "nchw.contiguous(memory_format=torch.channels_last)",
            "points.t().contiguous()",
        ],
        ["x.bool()", "mask.long()"],
    ),
    "argmax": Samples(
        [
            "logits.argmax(1)",
            "dense.argmax()",
            "dense.argmax(0)",
            "dense.argmax(1)",
            "rows_of_10.argmax(1)",
        ]
    ),
    "argmin": Samples(["dense.argmin(1)"]),
    "max": Samples(["dense.max(0)", "dense.max(1)"]),
    "min": Samples(["logits.min(1)"]),
    "amax": Samples(["points.amax(0)"], ["dense.amax(1)"]),
    "amin": Samples(["points.amin(1)"]),
    "aminmax": Samples(["points.aminmax(dim=0)", "points.aminmax(dim=1)"]),
    "var": Samples(
        [
            "dense.var()",
            "torch.var_mean(nchw, (0, 2, 3))",
            "dense.var(0)",
            "points.var(0)",
            "points.var(1)",
        ]
    ),
    "std": Samples(["dense.std(1)", "torch.std_mean(dense)"]),
    "norm": Samples(
        [
            "points.norm(dim=1)",
            "dense.norm(torch.inf)",
            "F.normalize(points)",
            "dense.norm(dim=0)",
            "points.norm(1, dim=1)",
            "dense.norm(1, dim=0)",
            "F.normalize(dense, dim=0)",
        ],
        ["dense.norm(dim=1)"],
    ),
    "add": Samples(["points + points[0]", "small + small2", "small.add_(1.0)"], ["a + b"]),
    "sub": Samples(["points - points[0]", "small - 1", "small.sub_(small2)"]),
    "mul": Samples(["points * points[0]", "small * 2.0", "small.mul_(-1)"]),
    "div": Samples(["points / points[0]", "F.normalize(points)", "small / 3.0", "small.div_(-1)"]),
    "max_pool2d": Samples(
        ["F.max_pool2d(images, 2)", "F.max_pool2d(nchw, 3, 2, 1)", "F.max_pool2d(images, 3, 1, 1)"],
        ["F.max_pool2d(nhwc, 3, 2, 1)"]
        + [BACKWARD + f"F.max_pool2d({x}, 3, 2, 1)" for x in ("nchw", "nhwc")],
    ),
    "batch_norm": Samples(
        [BOTH + _NORMALISE.format("nchw", True), BOTH + _NORMALISE.format("nchw", False)],
        [_NORMALISE.format("nchw", False), _NORMALISE.format("nhwc", False)]
        + [BOTH + _NORMALISE.format("nhwc", training) for training in (True, False)],
    ),
    "mm": Samples(
        [
            "F.linear(tokens_32, weights)",
            "tokens_4 @ weights",
            "points @ rotation.T",
            *(f"F.linear(tokens_{rows}, weights)" for rows in (1, 2, 4, 8, 16)),
            *(f"tokens_{rows} @ weights" for rows in (1, 2, 8, 16)),
            *(
                f"F.linear({half}tokens_{rows}, {half}weights)"
                for half in ("half_", "bf_")
                for rows in (1, 4)
            ),
            "bf_tokens_1 @ bf_weights",
            "weights @ tokens_4.T",
            "F.linear(half_tokens_32, half_weights)",
            "tall @ mixing",
            BACKWARD + "F.linear(weight=mixing, input=tall)",
        ],
        ["tall.double() @ mixing.double()", "tokens_32 @ weights"],
    ),
    "addmm": Samples(
        [
            "F.linear(tokens_4, weights, weights[0])",
            "weights[0].addmm(tokens_4, weights)",
            "F.linear(tokens_32, weights, weights[0])",
        ]
    ),
    "mv": Samples(["weights @ tokens_1[0]", "weights.T @ tokens_1[0]"]),
    "bmm": Samples(
        ["poses @ poses", "q @ k.mT", "poses[:, :3, :3] @ poses[:, 1:, 1:]", BACKWARD + "q @ k.mT"]
    ),
    "baddbmm": Samples(
        ["v[0, 0, :, :1].baddbmm(q.flatten(0, 1), k.flatten(0, 1).mT, alpha=0.125)"]
    ),
    "int_mm": Samples(
        ["torch._int_mm(int8_tokens, int8_weights.T)", "torch._int_mm(int8_tokens, int8_weights)"]
    ),
    "convolution": Samples(
        [
            "F.conv2d(features, kernel_3, shift, padding=1)",
            "F.conv2d(grey, sobel, padding=1)",
            "F.conv2d(images, blur_5, groups=3)",
            "F.conv1d(signal, taps, padding=4)",
            *(f"F.conv2d(images, blur_{side}, padding=1, groups=3)" for side in (3, 11)),
            "F.conv2d(images, blur_11[:, :, :1], groups=3)",
            "F.conv2d(images, blur_11[..., :1], groups=3)",
            "F.conv3d(volume, taps[..., None, None], padding=(4, 0, 0))",
            "F.conv2d(grey.double(), sobel.double())",
            BACKWARD + "F.conv2d(images, blur_5, groups=3)",
            BACKWARD + "F.conv2d(weight=blur_5, input=images, groups=3)",
            BACKWARD + "F.conv2d(weight=sobel, input=grey, padding=1)",
            "F.conv2d(features, kernel_1)",
            "F.conv2d(features, kernel_3, stride=2, padding=1)",
            "F.conv2d(features_last, kernel_3, padding=1)",
            "F.conv2d(features, kernel_3[:, :16].contiguous(), stride=2, groups=2)",
            "F.conv2d(features, depthwise, padding=1, groups=32)",
            "F.conv_transpose2d(features, kernel_2, stride=2)",
            "F.conv1d(sound, kernel_3[:, :, 0].contiguous(), dilation=3)",
            "F.conv2d(half_features, half_kernel)",
            BACKWARD + "F.conv2d(features, kernel_3, padding=1)",
            BACKWARD + "F.conv2d(weight=kernel_3, input=features, padding=1)",
            BACKWARD + "F.conv2d(features, depthwise, padding=1, groups=32)",
        ],
        [
            "F.conv2d(features.double(), kernel_1.double())",
            "F.conv2d(images, blur_3.transpose(0, 1))",
        ],
    ),
    "attention": Samples(
        [
            _ATTEND.format("q, k, v"),
            _ATTEND.format("q, k, v, is_causal=True"),
            _ATTEND.format("q, k, v, visible"),
            _ATTEND.format("q, k[:, :2], v[:, :2], enable_gqa=True"),
            _ATTEND.format("half_q, half_k, half_v"),
            BACKWARD + _ATTEND.format("q, k, v"),
        ],
        [_ATTEND.format("q.double(), k.double(), v.double()"), _ATTEND.format("q[:, :, :1], k, v")],
    ),
    "bernoulli": Samples(["F.dropout(dense, 0.1)", "torch.empty_like(x).bernoulli_(0.3)"]),
    "uniform": Samples(["torch.rand(x.shape)", "torch.rand(x.shape, dtype=torch.double)"]),
    "normal": Samples(["torch.randn(x.shape)"]),
    "exponential": Samples(["torch.empty_like(x).exponential_()", "torch.multinomial(dense, 1)"]),
    "randint": Samples(["torch.randint(1000, x.shape)"]),
    "sort": Samples(
        [
            "scores.argsort()",
            "vocabulary.sort(descending=True)",
            "normal.sort(stable=True)",
            "rows_of_1000.sort()",
            "normal.view(-1).sort(stable=True)",
        ],
        ["ids.sort(stable=True)"],
    ),
    "topk": Samples(["vocabulary.topk(50)", "rows_of_1000.topk(5)", "scores.topk(100)"]),
    "median": Samples(["scores.median()", "rows_of_1000.median(1)"]),
    "unique": Samples(
        [
            "labels.unique(return_inverse=True, return_counts=True)",
            "cells.unique(dim=0)",
            *(f"{x}.unique(return_inverse=True, return_counts=True)" for x in ("ids", "scores")),
        ]
    ),
    "isin": Samples(
        [
            "torch.isin(ids, ids[:1000])",
            "torch.isin(labels, labels[:1])",
            "torch.isin(labels, labels[:10])",
        ]
    ),
    "scatter_add": Samples([_SCATTER.format(width, "scatter_add", "") for width in (8, 1, 64)]),
    "scatter_reduce": Samples(
        [_SCATTER.format(width, "scatter_reduce", ", 'amax'") for width in (8, 1)]
    ),
    "index_add": Samples(
        [f"nodes_{width}.index_add(0, to_{width}, messages_{width})" for width in (3, 8, 64)]
    ),
    "sqrt": Samples(["sparse.sqrt()", "dense.sqrt()"]),
    "exp": Samples(["normal.exp()"]),
    "log": Samples(["dense.log()"]),
    "tanh": Samples(["normal.tanh()"]),
    "gelu": Samples(
        ["F.gelu(normal)", "F.gelu(normal, approximate='tanh')", BACKWARD + "F.gelu(normal)"],
        [BACKWARD + "F.gelu(normal, approximate='tanh')"],
    ),
    "silu": Samples(["F.silu(normal)", BACKWARD + "F.silu(normal)"]),
    "softmax": Samples(["points.softmax(1)", "rows_of_10.softmax(1)"], ["dense.softmax(1)"]),
    "log_softmax": Samples(["rows_of_2.log_softmax(1)", "rows_of_10.log_softmax(1)"]),
    "grid_sample": Samples(
        [
            "F.grid_sample(volume, grid, align_corners=False)",
            "F.grid_sample(volume.double(), grid.double(), 'bilinear', 'reflection', True)",
        ]
    ),
    "interpolate": Samples([_UPSAMPLE, BACKWARD + _UPSAMPLE]),
    "avg_pool2d": Samples(
        [
            "F.avg_pool2d(maps, 2)",
            "F.avg_pool2d(maps, 3, 1, 1)",
            BACKWARD + "F.avg_pool2d(maps, 2)",
        ],
        ["F.avg_pool2d(nhwc, 2)"],
    ),
}
#: Every call, with the ops that take it.
CALLS = {
    code: {name for name, others in SAMPLES.items() if code in others.taken}
    for samples in SAMPLES.values()
    for code in (*samples.taken, *samples.left)
}
