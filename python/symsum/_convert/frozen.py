"""Which activations lie in a part of the model that is not trained.

Its weights were made for the activation that it has, and training could not fit them to another.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from .places import Place, surroundings, weights_of


@dataclass(frozen=True)
class _Lineage:
    #: The activations that went into a tensor, with no layer since.
    places: frozenset[Place] = frozenset()
    #: Whether each of the nearest layers before it is trained.
    trained: frozenset[bool] = frozenset()


def _is_trained(weights: Sequence[Tensor]) -> bool:
    return any(each.requires_grad for each in weights)


class Frozen:
    def __init__(self, gradients: bool) -> None:
        self._lineages = WeakTensorKeyDictionary()
        self._beside_frozen: dict[Place, str] = {}
        #: Whether any call of each place was made with gradients.
        self._has_gradients: dict[Place, bool] = {}
        # If the whole run has no gradients, a part that turns them off cannot be told apart.
        self._sees_modes = gradients and not torch.is_inference_mode_enabled()

    def _of(self, tensors: Sequence[Tensor]) -> _Lineage:
        found = [self._lineages[x] for x in tensors if x in self._lineages]
        return _Lineage(
            frozenset[Place]().union(*(each.places for each in found)),
            frozenset[bool]().union(*(each.trained for each in found)),
        )

    def activated(self, place: Place, x: Tensor, y: Tensor) -> None:
        before = self._of([x]).trained
        if before == {False}:
            self._beside_frozen.setdefault(place, "it follows a frozen layer")
        self._lineages[y] = _Lineage(frozenset([place]), before)
        # The forward of an `autograd.Function`, such as a reentrant checkpoint, turns off both
        # modes of differentiation, and still has gradients. `no_grad` turns off only one.
        in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        has_gradients = torch.is_grad_enabled() or in_function or not self._sees_modes
        self._has_gradients[place] = self._has_gradients.get(place, False) or has_gradients

    def follow(self, inputs: list[Tensor], outputs: list[Tensor], weights: list[Tensor]) -> None:
        lineage = self._of(inputs)
        if weights:
            for place in () if _is_trained(weights) else lineage.places:
                self._beside_frozen.setdefault(place, "it feeds a frozen layer")
            lineage = _Lineage(trained=frozenset([_is_trained(weights)]))
        self._lineages.update((y, lineage) for y in outputs if y.is_floating_point())

    def reason(self, model: nn.Module, place: Place) -> str | None:
        """Why `place` must keep its activation, if it must."""
        around = next(filter(None, map(weights_of, surroundings(model, place))), [])
        if around and not _is_trained(around):
            return "the weights round it are frozen"
        if not self._has_gradients.get(place, True):
            return "it runs without gradients, so it is as good as frozen"
        return self._beside_frozen.get(place)
