"""Teaches the rest of PyTorch about the operators.

Inductor and DTensor take seconds to import, so each is told only once something else imports it.
"""

from importlib import import_module

from wrapt import register_post_import_hook

from .. import _gpu
from . import batching, decompositions, fakes

_gpu.register()
fakes.register()
batching.register()
decompositions.register_for_export()
register_post_import_hook(decompositions.register_for_inductor, "torch._inductor.lowering")
register_post_import_hook(
    lambda _: import_module(".sharding", __name__).register(), "torch.distributed.tensor"
)
