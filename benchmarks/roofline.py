"""A lower bound on the time of a default CRANet epoch on this machine: roofline.py DIRECTORY.

The epoch's bytes and floating-point operations are counted by kind. Each count is divided by the
throughput of a plain loop of that kind over a buffer of the same size.
"""

import math
import sys
from functools import partial

import numpy as np
from convergence import build_training_data, list_item_based_candidates, measure_epoch_seconds
from split import load_split
from timing import measure_median_seconds

import reflectrec as rr
from reflectrec.execution.threads import get_thread_count, run_in_parallel
from reflectrec.ops import dense
from reflectrec.ops.jit import kernel
from reflectrec.training.isolation import limit_thread_pools

FLOAT_BYTES = 4


@kernel
def sum_repeatedly(start, stop, values, pass_count):
    total = np.float32(0)
    for _ in range((stop - start) * pass_count):
        for index in range(len(values)):
            total += values[index]
    return total


@kernel
def rotate_rows(start, stop, tables):
    first, second, third = tables[0, start:stop], tables[1, start:stop], tables[2, start:stop]
    for index in range(len(first)):
        first[index], second[index], third[index] = second[index], third[index], first[index]


def measure_read_bandwidth(size):
    """Return the bytes per second at which all threads read one buffer of `size` floats."""
    values = np.ones(size, np.float32)
    pass_count, thread_count = 50_000_000 // size, get_thread_count()
    read_buffer = partial(run_in_parallel, sum_repeatedly, thread_count, values, pass_count)
    return thread_count * pass_count * values.nbytes / measure_median_seconds(read_buffer)


def measure_update_bandwidth(size):
    """Return the bytes read and written per second in an update of three rows of `size` floats."""
    tables = np.ones((3, size), np.float32)
    update_tables = partial(run_in_parallel, rotate_rows, size, tables)
    return 2 * tables.nbytes / measure_median_seconds(update_tables)


def measure_matmul_flops():
    matrix = np.ones((2000, 2000), np.float32)
    return 2 * len(matrix) ** 3 / measure_median_seconds(partial(dense.matmul, matrix, matrix))


def measure_workloads(config, pairs):
    """Return the amount of each kind of work in an epoch over `pairs`, and its peak throughput."""
    hidden, keep_probability = config.hidden, 1 - config.dropout
    vector_count, table_size = pairs.n_items, pairs.n_users * hidden
    step_count = math.ceil(vector_count / config.batch_size)
    penalty_count = math.ceil(step_count / config.penalty_every)
    gather_bytes = len(pairs) * hidden * FLOAT_BYTES  # one hidden-size row per entry
    with limit_thread_pools():
        return {
            # The encoder reads a row per entry that dropout keeps. The decoder reads a row per
            # entry in both the forward and the backward pass.
            "rows of V and W, GB": (
                (keep_probability + 2) * gather_bytes,
                measure_read_bandwidth(table_size),
            ),
            "the batch's codes, GB": (
                (keep_probability + 1) * gather_bytes,
                measure_read_bandwidth(config.batch_size * hidden),
            ),
            # Two tables with two moments each are read and written, and Eq. 5's gradient is read.
            "Adam, GB": (
                step_count * 13 * table_size * FLOAT_BYTES,
                measure_update_bandwidth(2 * table_size),
            ),
            "T and Eq. 5, GFLOP": (
                6 * vector_count * hidden**2 + 3 * penalty_count * table_size * hidden,
                measure_matmul_flops(),
            ),
        }


def main(directory):
    training_data = build_training_data(*load_split(directory), np.random.default_rng(0))
    config, _ = list_item_based_candidates(rr.CRANet(epochs=1), training_data.train)[0]
    workloads = measure_workloads(config, training_data.train)
    seconds = measure_epoch_seconds(config, training_data, budget_seconds=3)
    for name, (amount, rate) in workloads.items():
        print(f"{name}: {amount / 1e9:.2f} at {rate / 1e9:.0f} per second, {amount / rate:.3f} s")
    bound = sum(amount / rate for amount, rate in workloads.values())
    print(f"lower bound {bound:.3f} s, measured {seconds:.3f} s: {seconds / bound:.2f} times")


if __name__ == "__main__":
    main(*sys.argv[1:])
