"""Dense products on the package's thread pool, for loops that run under `use_serial_blas`."""

import numpy as np

from reflectrec.arrays import Array
from reflectrec.execution.threads import get_thread_count, run_in_parallel

# Below this many multiplications, waking a thread takes longer than the product.
_PARALLEL_THRESHOLD = 10_000_000


def matmul(left: Array, right: Array) -> Array:
    """Return `left @ right`."""
    if left.size * right.shape[1] < _PARALLEL_THRESHOLD:
        return left @ right
    out = np.empty((len(left), right.shape[1]), dtype=left.dtype)
    is_split_by_row = len(left) >= right.shape[1]

    def multiply_block(start: int, stop: int) -> None:
        block = slice(start, stop)
        if is_split_by_row:
            np.matmul(left[block], right, out=out[block])
        else:
            np.matmul(left, right[:, block], out=out[:, block])

    run_in_parallel(multiply_block, max(out.shape))
    return out


def compute_gram(matrix: Array) -> Array:
    """Return `matrix.T @ matrix`. NumPy uses BLAS's symmetric product, at half the cost."""
    blocks = np.array_split(matrix, get_thread_count())
    block_grams = np.empty((len(blocks), matrix.shape[1], matrix.shape[1]), dtype=matrix.dtype)

    def compute_block_grams(start: int, stop: int) -> None:
        for index in range(start, stop):
            block_grams[index] = blocks[index].T @ blocks[index]

    run_in_parallel(compute_block_grams, len(blocks))
    return block_grams.sum(axis=0)
