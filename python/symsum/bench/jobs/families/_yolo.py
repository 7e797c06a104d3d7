"""A one-stage detector in the manner of the YOLO family, at the size that they call nano."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CLASSES = 80
#: The distance from a cell to each side of its box is a distribution over this many whole cells.
BINS = 16
#: The pixels that a cell spans, and the channels, at each of the three scales that find objects.
STRIDES, WIDTHS = (8, 16, 32), (64, 128, 256)


class _Unit(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, size: int = 1, stride: int = 1) -> None:
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(outputs), nn.SiLU(inplace=True))


class _Stage(nn.Module):
    """Half of the channels go through pairs of 3 × 3 units, and every pair's result is kept."""

    def __init__(self, inputs: int, outputs: int, pairs: int = 1, residual: bool = False) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.enter, self.leave = _Unit(inputs, outputs), _Unit(outputs + pairs * half, outputs)
        self.pairs = nn.ModuleList(
            nn.Sequential(_Unit(half, half, 3), _Unit(half, half, 3)) for _ in range(pairs)
        )

    def forward(self, *maps: Tensor) -> Tensor:
        kept = list(self.enter(torch.cat(maps, 1) if len(maps) > 1 else maps[0]).chunk(2, 1))
        for pair in self.pairs:
            kept.append(pair(kept[-1]) + kept[-1] if self.residual else pair(kept[-1]))
        mixed: Tensor = self.leave(torch.cat(kept, 1))
        return mixed


class _Pyramid(nn.Module):
    """Sets each cell beside the maxima of ever wider windows around it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter, self.leave = _Unit(width, width // 2), _Unit(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.enter(x)]
        for _ in range(3):
            levels.append(F.max_pool2d(levels[-1], 5, stride=1, padding=2))
        mixed: Tensor = self.leave(torch.cat(levels, 1))
        return mixed


def _halving(inputs: int, outputs: int, pairs: int) -> nn.Sequential:
    return nn.Sequential(_Unit(inputs, outputs, 3, 2), _Stage(outputs, outputs, pairs, True))


def _heads(outputs: int) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Sequential(
            _Unit(width, outputs, 3), _Unit(outputs, outputs, 3), nn.Conv2d(outputs, outputs, 1)
        )
        for width in WIDTHS
    )


def _corners(sides: Tensor, stride: int) -> Tensor:
    """Each cell's box in pixels, as (batch, 4, cells), from the scores of its sides' bins."""
    rows, columns = (torch.arange(size) + 0.5 for size in sides.shape[2:])
    centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy")).flatten(1)
    shares = sides.flatten(2).unflatten(1, (4, BINS)).softmax(2)
    before, after = (shares * torch.arange(BINS)[:, None]).sum(2).chunk(2, 1)
    return stride * torch.cat([centres - before, centres + after], 1)


class Detector(nn.Module):
    """Gives (batch, cells, 4 + CLASSES): each cell's box, and its probability of each class."""

    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = WIDTHS
        self.to_fine = nn.Sequential(_Unit(3, 16, 3, 2), _halving(16, 32, 1), _halving(32, fine, 2))
        self.to_middle = _halving(fine, middle, 2)
        self.to_coarse = nn.Sequential(_halving(middle, coarse, 1), _Pyramid(coarse))
        # The scales then exchange what they found, from the coarsest to the finest and back.
        self.up_middle, self.up_fine = _Stage(coarse + middle, middle), _Stage(middle + fine, fine)
        self.halve_fine, self.halve_middle = _Unit(fine, fine, 3, 2), _Unit(middle, middle, 3, 2)
        self.down_middle = _Stage(fine + middle, middle)
        self.down_coarse = _Stage(middle + coarse, coarse)
        self.sides, self.classes = _heads(4 * BINS), _heads(CLASSES)

    def forward(self, pictures: Tensor) -> Tensor:
        fine = self.to_fine(pictures)
        middle = self.to_middle(fine)
        coarse = self.to_coarse(middle)
        middle = self.up_middle(F.interpolate(coarse, scale_factor=2), middle)
        fine = self.up_fine(F.interpolate(middle, scale_factor=2), fine)
        middle = self.down_middle(self.halve_fine(fine), middle)
        coarse = self.down_coarse(self.halve_middle(middle), coarse)
        scales = zip((fine, middle, coarse), STRIDES, self.sides, self.classes, strict=True)
        found = [
            torch.cat([_corners(sides(x), stride), classes(x).flatten(2).sigmoid()], 1)
            for x, stride, sides, classes in scales
        ]
        return torch.cat(found, 2).transpose(1, 2)

    def fold_batch_norms(self) -> None:
        """Merges each batch norm into its convolution, as detectors do before they predict."""
        for unit in [each for each in self.eval().modules() if isinstance(each, _Unit)]:
            convolution, norm, _ = unit
            assert isinstance(convolution, nn.Conv2d)
            assert isinstance(norm, nn.BatchNorm2d)
            unit[0] = nn.utils.fuse_conv_bn_eval(convolution, norm)
            del unit[1]
