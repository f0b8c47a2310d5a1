"""Operations that let one forward pass take tensors in training and arrays in inference."""

from typing import Any

import numpy as np

from reflectrec.arrays import Array
from reflectrec.ops import dense

ArrayOrTensor = Any  # a NumPy array or a PyTorch tensor


def convert_like(array: Array, reference: ArrayOrTensor) -> ArrayOrTensor:
    """Return `array` with the library, dtype and device of `reference`."""
    if isinstance(reference, np.ndarray):
        return array.astype(reference.dtype, copy=False)
    import torch

    return torch.from_numpy(np.ascontiguousarray(array)).to(reference)


def matmul(left: ArrayOrTensor, right: ArrayOrTensor) -> ArrayOrTensor:
    if isinstance(left, np.ndarray):
        return dense.matmul(left, right)
    if not hasattr(left, "requires_grad"):  # a value that an exporter is tracing
        return left @ right
    from reflectrec.ops import embedding

    return embedding.matmul(left, right)


def sigmoid(values: ArrayOrTensor) -> ArrayOrTensor:
    # Computed with tanh, which cannot overflow.
    return 0.5 + 0.5 * np.tanh(0.5 * values) if isinstance(values, np.ndarray) else values.sigmoid()


def clip(values: ArrayOrTensor, low: float, high: float) -> ArrayOrTensor:
    """Clip with a straight-through gradient, so that a clipped value can reenter the range."""
    if isinstance(values, np.ndarray):
        return values.clip(low, high)
    return values + (values.clip(low, high) - values).detach()
