"""Small convolutional models with the layers that vision models are made of."""

import torch
import torch.nn.functional as F
from torch import nn


def block(inputs, outputs, kernel=3, stride=1, groups=1, activation=nn.ReLU):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    norm = nn.BatchNorm2d(outputs)
    nn.init.normal_(convolution.weight, std=(convolution.weight[0].numel() / 2) ** -0.5)
    nn.init.uniform_(norm.weight, -1.5, 1.5)
    nn.init.normal_(norm.bias, 0.1, 0.1)
    return nn.Sequential(convolution, norm, activation())


class Residual(nn.Module):
    """A stem, a pooling, a bottleneck with a shortcut, an inverted one, and narrow groups."""

    def __init__(self):
        super().__init__()
        self.stem = block(3, 32, 7, 2)
        self.main = nn.Sequential(
            block(32, 24, 1), block(24, 24), block(24, 64, 1, activation=nn.Identity)
        )
        self.shortcut = block(32, 64, 1, activation=nn.Identity)
        self.inverted = nn.Sequential(
            block(64, 144, 1, activation=nn.ReLU6),
            block(144, 144, groups=144, activation=nn.ReLU6),
            block(144, 64, 1, activation=nn.Identity),
        )
        self.grouped = block(64, 64, stride=2, groups=16)
        self.head = block(64, 40, 1)

    def forward(self, x):
        x = F.max_pool2d(self.stem(x), 3, 2, 1)
        x = (self.main(x) + self.shortcut(x)).relu()
        return self.head(self.grouped(x + self.inverted(x)))


class Joining(nn.Module):
    """SiLU, halves that are cut and joined, a pyramid of poolings and an upward path."""

    def __init__(self):
        super().__init__()
        self.stem = block(3, 32, stride=2, activation=nn.SiLU)
        self.inner = block(16, 16, activation=nn.SiLU)
        self.down = block(48, 32, stride=2, activation=nn.Hardswish)
        self.join = block(64 + 48, 32, activation=nn.SiLU)
        self.head = nn.Conv2d(32, 21, 1)

    def forward(self, x):
        left, right = self.stem(x).chunk(2, 1)
        early = torch.cat([left, right, right + self.inner(right)], 1)
        x = self.down(early)
        x = F.interpolate(torch.cat([x, F.max_pool2d(x, 5, 1, 2)], 1), early.shape[2:])
        return self.head(self.join(torch.cat([x, early], 1)))
