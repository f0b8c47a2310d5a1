"""Training on synthetic ratings with the shapes of the large public data sets.

scale.py SHAPE MODEL_NAME [--task TASK] [--set KEY=VALUE]... [--threads N] [--device DEVICE]
                          [--directory DIRECTORY]

The rows are written to Parquet once, with 1% held out for testing. The fit is timed from that
file, in a new process that has already loaded its modules and kernels.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import torch

import reflectrec as rr
from reflectrec.data.synthetic import DATASET_SHAPES, SyntheticRatings
from reflectrec.models.registry import get_model_class, list_model_names


def write_split(shape, train_path, test_path):
    rows = SyntheticRatings(*DATASET_SHAPES[shape]).generate_frame()
    is_test = np.random.default_rng(0).random(len(rows), dtype=np.float32) < 0.01
    train_path.parent.mkdir(parents=True, exist_ok=True)
    rows.filter(~is_test).write_parquet(train_path)
    rows.filter(is_test).write_parquet(test_path)


def estimate_epoch_seconds(progress_events):
    """Return the time of the first epoch, from one (status, time) per step.

    It is extrapolated from the interval between the ends of the epoch's first and last steps.
    """
    statuses, times = zip(*progress_events, strict=True)
    later_steps = (index for index, status in enumerate(statuses) if status != "epoch 1")
    step_count = next(later_steps, len(statuses) // 2)
    return (times[step_count - 1] - times[0]) * step_count / (step_count - 1)


def format_accuracy(model, shape, train_path, test_path):
    """Compare the test RMSE of `model` with those of `bias` and of the true expected ratings."""
    test = pl.read_parquet(test_path)

    def compute_rmse(predictions):
        return np.sqrt(np.square(np.asarray(predictions) - test["rating"].to_numpy()).mean())

    generator = SyntheticRatings(*DATASET_SHAPES[shape])
    noise_rmse = compute_rmse(generator.compute_expected_ratings(test["user"], test["item"]))
    model_rmse = compute_rmse(model.predict(test)["prediction"])
    bias_rmse = compute_rmse(rr.train(train_path, "bias").predict(test)["prediction"])
    return (
        f"RMSE {model_rmse:.4f}, bias {bias_rmse:.4f}, noise {noise_rmse:.4f}, "
        f"{(bias_rmse - model_rmse) / (bias_rmse - noise_rmse):.0%} of the gap closed"
    )


def measure_fit(shape, train_path, test_path, model_name, settings, *, task, threads, device):
    warmup_rows = SyntheticRatings(300, 100, 5000).generate_frame()
    rr.train(warmup_rows, model_name, task=task, device=device)
    progress_events = []

    def record_progress(_stage, _progress_fraction, status):
        progress_events.append((status, time.perf_counter()))

    start = time.perf_counter()
    config = get_model_class(model_name)(**settings)
    model = rr.train(
        train_path, config, task=task, threads=threads, device=device, progress=record_progress
    )
    seconds = time.perf_counter() - start
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    line = f"{shape} {model_name}: {seconds:.1f} s, {peak_gigabytes:.2f} GB"
    if gpu_bytes := torch.cuda.max_memory_allocated():
        line += f", {gpu_bytes / 1e9:.2f} GB on the GPU"
    if model_name == "cranet":
        epoch_seconds = estimate_epoch_seconds(progress_events)
        rating_nanoseconds = 1e9 * epoch_seconds / DATASET_SHAPES[shape][2]
        line += f"; {epoch_seconds:.2f} s per epoch, {rating_nanoseconds:.0f} ns per rating"
    if model.model_state.rating is not None:
        line += f"; {format_accuracy(model, shape, train_path, test_path)}"
    print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=DATASET_SHAPES)
    parser.add_argument("model_name", choices=list_model_names())
    parser.add_argument("--task")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--directory", type=Path, default=Path(__file__).with_name("work"))
    arguments = parser.parse_args()
    train_path = arguments.directory / f"{arguments.shape}-train.parquet"
    test_path = arguments.directory / f"{arguments.shape}-test.parquet"
    settings = dict(assignment.split("=") for assignment in arguments.set)
    spawn_context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn_context, max_tasks_per_child=1) as pool:
        if not test_path.exists():
            pool.submit(write_split, arguments.shape, train_path, test_path).result()
        pool.submit(
            measure_fit,
            arguments.shape,
            train_path,
            test_path,
            arguments.model_name,
            settings,
            task=arguments.task,
            threads=arguments.threads,
            device=arguments.device,
        ).result()


if __name__ == "__main__":
    main()
