"""The row-paired kernels as Numba loops."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np


@cache
def paired(rbf: bool, parallel: bool) -> Callable[..., Any]:
    def loop(a: Any, b: Any, gamma: Any) -> Any:
        out = np.empty(a.shape[0], a.dtype)
        for i in numba.prange(a.shape[0]):
            total = a.dtype.type(0)
            for j in range(a.shape[1]):
                total += (a[i, j] - b[i, j]) ** 2 if rbf else a[i, j] * b[i, j]
            out[i] = math.exp(-gamma * total) if rbf else total
        return out

    compiled: Callable[..., Any] = numba.njit(fastmath=True, parallel=parallel)(loop)
    return compiled
