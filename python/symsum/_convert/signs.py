"""Which activations are there to keep values from going negative.

One is if its result gets to a function that needs that, such as `log`, or out of the model, with no
layer in between. Our activations let negative values through, so it must stay.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from .flow import JOINS, names
from .places import FUNCTIONS, Place

#: Activations whose result is never negative. The example shows any others.
_RECTIFIERS = (nn.ReLU, nn.ReLU6, nn.Softplus, nn.Sigmoid, nn.Hardsigmoid)
#: They are undefined, or have a pole, at or below zero.
_NEEDY = names(
    "log log2 log10 log1p sqrt rsqrt reciprocal logit acosh arccosh lgamma digamma xlogy xlog1py "
    "special_gammaln special_digamma special_entr special_xlogy special_logit linalg_cholesky "
    "multinomial poisson bernoulli standard_gamma sample_dirichlet binary_cross_entropy "
    "rdiv rtruediv"
)
#: The same, but only for the operand at this position, or of this name.
_NEEDY_OPERAND = {
    **dict.fromkeys(names("div idiv divide truediv itruediv true_divide"), (1, "other")),
    "addcdiv": (2, "tensor2"),
    "normal": (1, "std"),
    "kl_div": (1, "target"),
    "gaussian_nll_loss": (2, "var"),
}
#: Their result is not negative, whatever they are given.
_POSITIVE = names(
    "abs absolute square exp exp2 sigmoid hardsigmoid softmax softplus relu relu6 norm linalg_norm "
    "linalg_vector_norm var std cdist pairwise_distance cross_entropy kl_div gaussian_nll_loss "
    "binary_cross_entropy binary_cross_entropy_with_logits"
)
#: Their result may have either sign, whatever they are given.
_SIGNED = names("log_softmax logsumexp log_sigmoid sin cos cosine_similarity grad")
#: Norms that subtract nothing, so that a logarithm may follow.
_RESCALING = names("rms_norm local_response_norm")
#: They take only a shape or a dtype from their other operands.
_COPYING_FORM = names("to type_as view_as reshape_as expand_as")


@dataclass(frozen=True)
class _Sign:
    #: The activations that went into a tensor.
    reached: frozenset[Place] = frozenset()
    #: Those of them that still settle the sign of some of it: nothing signed was mixed in since.
    settled: frozenset[Place] = frozenset()
    #: Whether some of it may be negative, even if it is not in this example.
    is_signed: bool = False


def has_negatives(x: Tensor) -> bool:
    """False too if its values cannot be read, as on the meta device or under `vmap`."""
    try:
        return bool((x < 0).any())
    except RuntimeError:
        return False


def _operand(args: Sequence[Any], kwargs: dict[str, Any], position: int, name: str) -> Any:
    return args[position] if position < len(args) else kwargs.get(name)


class Signs:
    def __init__(self) -> None:
        #: The places that must keep their activation, each with the reason.
        self.needed: dict[Place, str] = {}
        self._signs = WeakTensorKeyDictionary()

    def _of(self, x: Any) -> _Sign:
        sign: _Sign = self._signs.get(x, _Sign()) if isinstance(x, Tensor) else _Sign()
        return sign

    def _set(self, x: Tensor, sign: _Sign) -> None:
        self._signs[x] = sign
        if x._base is not None and sign.reached:
            # It may have been written through the view.
            old = self._of(x._base)
            self._signs[x._base] = _Sign(
                old.reached | sign.reached, old.settled | sign.settled, old.is_signed
            )

    def _need(self, places: Iterable[Place], user: str) -> None:
        for place in places:
            self.needed.setdefault(place, f"it keeps {user} from going negative")

    def activated(self, place: Place, y: Tensor, had_negatives: bool) -> None:
        held = place.held
        is_known = isinstance(held, _RECTIFIERS) or held in FUNCTIONS[nn.ReLU]
        own = frozenset([place])
        rectifies = is_known or (had_negatives and not has_negatives(y))
        self._set(y, _Sign(own, own) if rectifies else _Sign(is_signed=True))

    def returned(self, outputs: Iterable[Tensor]) -> None:
        for y in outputs:
            if y.is_floating_point():
                self._need(self._of(y).settled, "an output of the model")

    def check(
        self, name: str, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor]
    ) -> None:
        """Looks at a call before it is made, since it may overwrite its operand."""
        if not any(self._of(x).reached for x in inputs):
            return
        exponent = _operand(args, kwargs, 1, "exponent")
        needy: list[Any] = []
        if name in _NEEDY or (name == "poisson_nll_loss" and not kwargs.get("log_input", True)):
            needy = inputs
        elif name in _NEEDY_OPERAND:
            needy = [_operand(args, kwargs, *_NEEDY_OPERAND[name])]
        elif name in ("pow", "ipow", "float_power"):
            is_whole = isinstance(exponent, int | float) and exponent >= 0 and exponent % 1 == 0
            needy = [] if is_whole else inputs[:1]
        elif name.startswith("lp_pool"):
            needy = inputs if _operand(args, kwargs, 1, "norm_type") % 2 else []
        elif name in ("all", "is_all_true"):
            # An assertion that something is above zero, as a distribution makes of its scale.
            needy = [x for x in inputs if x.dtype == torch.bool and not has_negatives(x.int() - 1)]
        elif name == "exp" and has_negatives(inputs[0]) and not has_negatives(-inputs[0]):
            self._need(self._of(inputs[0]).settled, "the rate of a decay")
        for x in needy:
            if self._of(x).reached and not has_negatives(x):
                user = (
                    "a checked value" if name.endswith(("all", "true")) else f"an operand of {name}"
                )
                self._need(self._of(x).reached, user)

    def follow(
        self,
        name: str,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        inputs: list[Tensor],
        outputs: list[Tensor],
        is_layer: bool,
    ) -> None:
        operands = [x for x in inputs if x.is_floating_point()]
        if name.endswith("_like") or name.startswith("new_") or _is_positive(name, args, kwargs):
            sign = _Sign()
        elif name in _RESCALING:
            sign = _Sign(self._of(inputs[0]).reached, is_signed=True)
        elif is_layer or name in _SIGNED or name.endswith("_norm"):
            sign = _Sign(is_signed=True)
        elif name == "broadcast_tensors":
            for x, y in zip(inputs, outputs, strict=False):
                self._signs[y] = self._of(x)
            return
        else:
            sign = self._combined(name, inputs[:1] if name in _COPYING_FORM else operands)
        for y in outputs:
            if not y.is_floating_point() and name not in ("gt", "ge"):
                continue
            if any(y is x for x in inputs):
                self._set(y, sign)
            else:
                self._signs[y] = sign

    def _combined(self, name: str, operands: list[Tensor]) -> _Sign:
        signs = [self._of(x) for x in operands]
        reached = frozenset[Place]().union(*(sign.reached for sign in signs))
        settled = frozenset[Place]().union(*(sign.settled for sign in signs))
        is_signed = any(sign.is_signed for sign in signs)
        if settled and name not in JOINS | {"setitem", "where", "copy"}:
            is_difference = name in ("sub", "isub") and all(sign.settled for sign in signs)
            is_mixed = any(
                not sign.settled and x.numel() > 1 and (sign.is_signed or has_negatives(x))
                for x, sign in zip(operands, signs, strict=True)
            )
            if is_mixed or (is_difference and len(signs) > 1):
                return _Sign(reached, is_signed=True)
        return _Sign(reached, settled, is_signed)


def _is_positive(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a call's result is not negative, whatever the sign of its input."""
    if name in ("clamp", "clamp_min", "clip"):
        least = _operand(args, kwargs, 1, "min")
        return isinstance(least, int | float) and least >= 0
    if name in ("pow", "ipow"):
        exponent = _operand(args, kwargs, 1, "exponent")
        return isinstance(exponent, int | float) and exponent % 2 == 0
    is_square = name == "mul" and len(args) == 2 and args[0] is args[1]
    return is_square or name in _POSITIVE or name.endswith("_loss")
