"""The checksum of model files and checkpoints."""

import hashlib

from reflectrec.arrays import Array


def compute_checksum(arrays: dict[str, Array]) -> str:
    """Return the SHA-256 of each array's name, dtype, shape and bytes, sorted by name."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}\n".encode())
        digest.update(array.ravel().data)
    return digest.hexdigest()
