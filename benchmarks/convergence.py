"""CRANet's training speed against the dense baseline's, on the same split and threads.

convergence.py DIRECTORY [BENCHMARK...]     by default, all of these:

startup       the `train` command with default settings, with an empty and a warm kernel cache
dense         the authors' recipe with dense batches, until it reaches both target RMSEs
interleaved   `--preset paper`, interleaved with dense epochs and with warm fits of the defaults,
              so that other load on the machine slows all three equally
variants      seconds per epoch of each reflection, with the preset's settings and the defaults
threads       one thread against two, on an idle machine and with a competing process
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from typing import get_args

import dense
import numpy as np
import torch
from split import compute_matrix_shape, load_split
from timing import measure_command, measure_median_seconds

import reflectrec as rr
from reflectrec.data.events import EventLog
from reflectrec.execution.context import RunContext
from reflectrec.execution.threads import get_thread_count
from reflectrec.metrics.error import compute_rmse
from reflectrec.models.autoencoder.defaults import build_schedule, list_candidate_configs
from reflectrec.models.autoencoder.train import fit_autoencoder
from reflectrec.models.cranet.defaults import resolve_defaults
from reflectrec.models.cranet.train import create_trainer
from reflectrec.models.training_data import TrainingData
from reflectrec.training.isolation import limit_thread_pools

TARGET_RMSES = 0.826, 0.823


def build_event_log(table, shape):
    users, items, ratings = dense.extract_columns(table)
    return EventLog(users, items, ratings.astype(np.float32), None, *shape)


def build_training_data(train, test, rng):
    """Return `train` with a random validation split. Its indices also cover the IDs of `test`."""
    return TrainingData(build_event_log(train, compute_matrix_shape(train, test))).split(rng)


def list_item_based_candidates(config, pairs):
    """Return each (resolved config, "item") that CRANet would validate on `pairs`."""
    return list_candidate_configs(config, pairs.statistics, "item", resolve_defaults)


def measure_epoch_seconds(config, training_data, budget_seconds=1.0):
    """Return the median training time of a resolved item-based `config` with `epochs=1`."""
    with limit_thread_pools():
        trainer = create_trainer(config, "item", training_data, RunContext())
        objective = trainer.build_objective(trainer.train_inputs)
        train_epoch = partial(
            trainer.gradient_trainer.train, "epoch", objective, build_schedule(config)
        )
        return measure_median_seconds(train_epoch, budget_seconds=budget_seconds)


def print_time_to_targets(name, curve):
    """Print when `curve`, one (seconds, RMSE) per epoch, first reaches each of `TARGET_RMSES`."""
    targets = list(TARGET_RMSES)
    for epoch, (seconds, rmse) in enumerate(curve, 1):
        while targets and rmse <= targets[0]:
            print(f"{name}: {targets.pop(0)} after {epoch} epochs, {seconds:.1f} s", flush=True)
        if not targets:
            break


def train_paper_preset(train, test, on_epoch_end):
    """Return the preset's curve and final test RMSE. Scoring and `on_epoch_end` are not timed."""
    context = RunContext().create_child("rating")
    training_data = build_training_data(train, test, context.create_rng())
    train_pairs = training_data.full
    test_pairs = build_event_log(test, compute_matrix_shape(train, test)).aggregate_pairs()
    trainers, curve, previous_status = [], [], None

    def capture_trainer(*arguments):
        trainers.append(create_trainer(*arguments))
        return trainers[0]

    def score_completed_epoch(_stage, _progress_fraction, status):
        nonlocal start, previous_status
        is_new_epoch = previous_status not in (None, status)
        previous_status = status
        if is_new_epoch:
            pause_start = time.perf_counter()
            inputs = trainers[0].build_inputs(train_pairs)
            baselines, corrections = trainers[0].network.decompose_predictions(inputs, test_pairs)
            rmse = compute_rmse((baselines + corrections).clip(1, 5), test_pairs.ratings)
            curve.append((pause_start - start, rmse))
            on_epoch_end(len(curve))
            start += time.perf_counter() - pause_start

    start = time.perf_counter()
    candidates = list_item_based_candidates(rr.CRANet.preset("paper"), train_pairs)
    context = replace(context, progress=score_completed_epoch)
    predictor = fit_autoencoder(candidates, capture_trainer, training_data, context).final_scorer
    predictions = predictor.predict(test_pairs.users, test_pairs.items)
    return curve, compute_rmse(predictions, test_pairs.ratings)


def benchmark_startup(directory):
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["NUMBA_CACHE_DIR"] = temporary_directory
        paths = f"{directory}/train.csv", "-o", f"{temporary_directory}/model"
        for cache_state in "empty", "warm":
            usage = measure_command("train", *paths, "--model", "cranet", "--task", "rating")
            print(
                f"command, {cache_state} kernel cache: "
                f"{usage.seconds:.1f} s, {usage.peak_megabytes:.0f} MB"
            )
        del os.environ["NUMBA_CACHE_DIR"]


def benchmark_dense(directory):
    print_time_to_targets("dense", dense.train_epochs(*load_split(directory)))


def benchmark_interleaved(directory):
    train, test = load_split(directory)
    dense_epochs = dense.train_epochs(train, test)
    dense_cumulative_seconds, default_results = [], []

    def measure_default_fit():
        start = time.perf_counter()
        model = rr.train(train, "cranet", task="rating")
        seconds = time.perf_counter() - start
        predictions = model.predict(test)["prediction"].to_numpy()
        return seconds, compute_rmse(predictions, test["rating"].to_numpy())

    def run_interleaved_fits(epoch):
        if epoch % 8 == 4 and epoch < 70:  # the preset reaches the targets within these epochs
            torch.set_num_threads(get_thread_count())
            dense_cumulative_seconds.append(next(dense_epochs)[0])
            default_results.append(measure_default_fit())
            torch.set_num_threads(1)

    measure_default_fit()  # loads the modules and kernels
    curve, final_rmse = train_paper_preset(train, test, run_interleaved_fits)
    epoch_count = len(dense_cumulative_seconds)
    epoch_seconds = dense_cumulative_seconds[-1] / epoch_count
    print(f"dense: {epoch_seconds:.2f} s per epoch, the mean of {epoch_count}")
    print_time_to_targets("paper", curve)
    print(f"paper: final RMSE {final_rmse:.4f}, {curve[-1][0]:.0f} s")
    seconds, rmses = np.transpose(default_results)
    print(f"default: RMSE {rmses[0]:.4f}, mean {seconds.mean():.2f} s of {seconds.round(1)}")


def benchmark_variants(directory):
    train, test = load_split(directory)
    training_data = build_training_data(train, test, np.random.default_rng(0))
    dense_epochs = dense.train_epochs(train, test)
    next(dense_epochs)
    for reflection in get_args(rr.CRANet.model_fields["reflection"].annotation):
        seconds = []
        for base_config in rr.CRANet.preset("paper"), rr.CRANet():
            variant = base_config.replace(reflection=reflection, epochs=1)
            config, _ = list_item_based_candidates(variant, training_data.train)[0]
            seconds.append(measure_epoch_seconds(config, training_data))
        print(f"{reflection}: preset {seconds[0]:.2f} s, defaults {seconds[1]:.2f} s", flush=True)
    print(f"dense: {next(dense_epochs)[0] / 2:.1f} s, the mean of an epoch before and one after")


def benchmark_threads(directory):
    train, _ = load_split(directory)

    def time_fit(model_name, threads):
        start = time.perf_counter()
        rr.train(train, model_name, task="rating", threads=threads)
        return time.perf_counter() - start

    for model_name in "cranet", "bayes-mf":
        rr.train(train.head(20_000), model_name, task="rating")  # loads the modules and kernels
        samples = [[time_fit(model_name, 1), time_fit(model_name, 2)] for _ in range(3)]
        serial_seconds, parallel_seconds = np.min(samples, axis=0)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
            try:
                contended_seconds = time_fit(model_name, 1), time_fit(model_name, None)
            finally:
                busy_process.kill()
        print(
            f"{model_name}: one thread {serial_seconds:.1f} s, two {parallel_seconds:.1f} s, "
            f"speedup {serial_seconds / parallel_seconds:.2f}"
        )
        print(
            f"with a competing process: one thread {contended_seconds[0]:.1f} s, "
            f"the default {contended_seconds[1]:.1f} s"
        )


BENCHMARKS = {
    "startup": benchmark_startup,
    "dense": benchmark_dense,
    "interleaved": benchmark_interleaved,
    "variants": benchmark_variants,
    "threads": benchmark_threads,
}


def main(directory, *names):
    for name in names or BENCHMARKS:
        BENCHMARKS[name](directory)


if __name__ == "__main__":
    main(*sys.argv[1:])
