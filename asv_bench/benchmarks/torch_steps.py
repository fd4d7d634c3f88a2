"""Ordinary torch models, and their training steps.

asv imports every module of this folder into each benchmark's process, whose peak memory it
measures. So torch is imported only inside the functions.
"""

import convkit as ck

from .step_rows import CLASSES, Step


def _unit(channels, filters, kernel, ndim=2, groups=1):
    """A convolution, batch normalisation and a ReLU."""
    from torch import nn

    conv, norm = (nn.Conv2d, nn.BatchNorm2d) if ndim == 2 else (nn.Conv3d, nn.BatchNorm3d)
    layer = conv(channels, filters, kernel, padding=kernel // 2, groups=groups, bias=False)
    return [layer, norm(filters), nn.ReLU(inplace=True)]


def _skip(join, *layers):
    """A module that gives `join(x, layers(x))`."""
    from torch import nn

    class Skip(nn.Sequential):
        def forward(self, x):
            return join(x, super().forward(x))

    return Skip(*layers)


def _classifier(channels, *layers):
    from torch import nn

    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES)
    return nn.Sequential(*layers, *head)


def unet(channels):
    """A 3-D U-Net of three levels, with 16, 32 and 64 channels, that labels every cell."""
    import torch
    from torch import nn

    def twice(inputs, width):
        return [*_unit(inputs, width, 3, ndim=3), *_unit(width, width, 3, ndim=3)]

    def level(inputs, width):
        if width == 64:
            return twice(inputs, width)
        coarser = nn.MaxPool3d(2), *level(width, 2 * width)
        up = nn.ConvTranspose3d(2 * width, width, 2, stride=2)
        joined = _skip(lambda x, y: torch.cat([x, y], 1), *coarser, up)
        return [*twice(inputs, width), joined, *twice(2 * width, width)]

    return nn.Sequential(*level(channels, 16), nn.Conv3d(16, CLASSES, 1))


def resnet(channels):
    """ResNet's basic block."""
    layers = *_unit(channels, channels, 3), *_unit(channels, channels, 3)[:-1]
    return _classifier(channels, _skip(lambda x, y: y.add_(x).relu_(), *layers))


def depthwise(channels):
    """MobileNet's block: a depthwise 3x3 layer, then a pointwise one."""
    layers = *_unit(channels, channels, 3, groups=channels), *_unit(channels, channels, 1)
    return _classifier(channels, *layers)


def inverted(channels):
    """MobileNetV2's block: a depthwise layer of six times the channels, between 1x1 ones."""
    wide = 6 * channels
    layers = (
        *_unit(channels, wide, 1),
        *_unit(wide, wide, 3, groups=wide),
        *_unit(wide, channels, 1),
    )
    return _classifier(channels, _skip(lambda x, y: x + y, *layers[:-1]))


def step(row, side):
    import torch

    torch.manual_seed(0)
    models = {"unet": unet, "resnet": resnet, "depthwise": depthwise, "inverted": inverted}
    model = models[row.model](row.x[1])
    whole = row.model == "unet"
    x = torch.randn(row.x)
    labels = torch.randint(CLASSES, (row.x[0], *(row.x[2:] if whole else ())))
    if row.channels_last:
        last = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
        model, x = model.to(memory_format=last), x.to(memory_format=last)
    # A block lies inside a network, so it hands a gradient on.
    leaves = [*model.parameters(), *(() if whole else (x.requires_grad_(),))]
    if side == "convkit":
        ck.nn.convert(model)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    forward = torch.compile(model, fullgraph=True, dynamic=False) if row.compiled else model

    def backward():
        optimiser.zero_grad()
        x.grad = None
        loss = torch.nn.functional.cross_entropy(forward(x), labels)
        loss.backward()
        return loss.detach()

    def run():
        backward()
        optimiser.step()

    return Step(run, lambda: [backward().numpy(), *(leaf.grad.numpy() for leaf in leaves)])
