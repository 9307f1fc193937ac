"""torch's own convolution, with the channels innermost in memory."""

import torch

from arrayflows.backend import Array


def convolve(
    weight: Array,
    images: Array,
    bias: Array,
    rectify: bool,
) -> Array:
    """Carry out `Backend.convolve`."""
    result = torch.nn.functional.conv2d(
        images.contiguous().permute(0, 3, 1, 2),
        weight.permute(0, 3, 1, 2),
        bias,
        padding=weight.shape[1] // 2,
    )
    return (result.relu_() if rectify else result).permute(0, 2, 3, 1)
