"""The array type, and array operations that every layer uses."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# NumPy widens indices to 64 bits. A block of this many stays in the CPU cache.
_INDEX_BLOCK_SIZE = 2**16
_MAX_SLOT_BITS = 22
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so multiplying by it loses no bit


def lookup_codes(table: Array, codes: Array, out: Array | None = None) -> Array:
    """Return `table[codes]`, about twice as fast. Codes out of range are clipped."""
    result = np.empty(len(codes), dtype=table.dtype) if out is None else out
    for block in _generate_blocks(len(codes)):
        np.take(table, codes[block].astype(np.intp), out=result[block], mode="clip")
    return result


def compact_codes(codes: Array, code_count: int) -> tuple[Array, Array]:
    """Return `codes` renumbered without gaps, and the sorted distinct original codes.

    All `codes` must be below `code_count`.
    """
    is_used = np.zeros(code_count, dtype=bool)
    is_used[codes] = True
    if is_used.all():
        return codes, np.arange(code_count)
    return lookup_codes(np.cumsum(is_used, dtype=np.int32) - 1, codes), np.flatnonzero(is_used)


def factorize_keys(keys: Array) -> tuple[Array, Array]:
    """Return an int32 code for each of the integer `keys`, and a row that has each code.

    Equal keys get equal codes, in no particular order. It is several times as fast as `np.unique`.
    """
    codes = np.empty(len(keys), dtype=np.int32)
    code_count = _assign_codes(keys, codes, 0)
    rows = np.empty(code_count, dtype=np.int32)
    for block in _generate_blocks(len(keys)):
        rows[codes[block].astype(np.intp)] = np.arange(block.start, block.stop, dtype=np.int32)
    return codes, rows


def _assign_codes(keys: Array, codes: Array, first_code: int) -> int:
    """Fill `codes` through a hash table without probing, and return the next unused code.

    A hash's high bits select its slot, which stores the other bits followed by a code. The keys
    that lose their slot to another are hashed again.
    """
    slot_bits = min(len(keys).bit_length() + 1, _MAX_SLOT_BITS)
    table = np.zeros(2**slot_bits, dtype=np.uint64)

    def split_hashes(block: slice) -> tuple[Array, Array]:
        hashes = keys[block].astype(np.uint64) * _HASH_MULTIPLIER
        return (hashes >> 64 - slot_bits).view(np.int64), hashes << slot_bits

    for block in _generate_blocks(len(keys)):
        slots, tags = split_hashes(block)
        table[slots] = tags | 1
    used_slots = np.flatnonzero(table)
    table[used_slots] ^= np.arange(len(used_slots), dtype=np.uint64) ^ 1
    for block in _generate_blocks(len(keys)):
        slots, tags = split_hashes(block)
        entries = table.take(slots, mode="clip") ^ tags  # the code, if the tags are equal
        codes[block] = np.minimum(entries, len(used_slots))
    rows = np.flatnonzero(codes == len(used_slots))
    codes += first_code
    next_code = first_code + len(used_slots)
    if len(rows):
        other_codes = np.empty(len(rows), dtype=np.int32)
        other_keys = keys[rows].astype(np.uint64) * _HASH_MULTIPLIER
        next_code = _assign_codes(other_keys ^ other_keys >> 32, other_codes, next_code)
        codes[rows] = other_codes
    return next_code


def _generate_blocks(length: int) -> Iterator[slice]:
    for start in range(0, length, _INDEX_BLOCK_SIZE):
        yield slice(start, min(start + _INDEX_BLOCK_SIZE, length))
