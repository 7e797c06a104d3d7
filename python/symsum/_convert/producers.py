"""Which layer's result each activation is given, and whether anything else reads that result."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from .flow import keeps_values
from .places import Place


class Producers:
    def __init__(self) -> None:
        #: The places that are given each layer's whole result, with no arithmetic in between.
        self.places: dict[nn.Module, set[Place]] = defaultdict(set)
        #: The layers whose result also goes elsewhere, such as into a skip connection.
        self.shared: set[nn.Module] = set()
        self._layers = WeakTensorKeyDictionary()

    def activated(self, place: Place, x: Tensor, y: Tensor, running: Sequence[nn.Module]) -> None:
        layer = self._layers.get(x)
        # A layer that applies the activation itself does not return what the activation is given.
        if layer is not None and layer not in running:
            self.places[layer].add(place)
        self._layers.pop(y, None)

    def read(self, tensors: Iterable[Tensor]) -> None:
        self.shared.update(self._layers[x] for x in tensors if x in self._layers)

    def follow(
        self, name: str, inputs: list[Tensor], outputs: list[Tensor], layer: nn.Module | None
    ) -> None:
        """Notes a call. `layer` is the one whose weights it applies, if it is such a call."""
        if inputs and keeps_values(name) and outputs[0].numel() == inputs[0].numel():
            layer = self._layers.get(inputs[0])
        else:
            self.read(inputs)
        if layer is None:
            self._layers.pop(outputs[0], None)
        else:
            self._layers[outputs[0]] = layer
