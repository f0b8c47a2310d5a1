"""Training neither depends on the host program's state nor changes it."""

import os
import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
import pytest
import torch

import reflectrec as rr
from reflectrec.training.distributed import resolve_device
from reflectrec.training.isolation import limit_thread_pools, use_deterministic_algorithms

MODELS = {
    "cranet": rr.CRANet(epochs=2, hidden=8),
    "dccr": rr.DCCR(epochs=2, fusion_epochs=1, hidden=8, batch_norm=True),
}


@contextmanager
def use_float64_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


HOST_CONTEXTS = {
    "float64": use_float64_default,
    "inference_mode": torch.inference_mode,
    "no_grad": torch.no_grad,
    "autocast": lambda: torch.autocast("cpu"),
    "default device": lambda: torch.device("meta"),
}


def get_host_state():
    return {
        "dtype": torch.get_default_dtype(),
        "device": torch.get_default_device(),
        "grad": torch.is_grad_enabled(),
        "inference": torch.is_inference_mode_enabled(),
        "autocast": torch.is_autocast_enabled("cpu"),
        "torch rng": torch.get_rng_state().numpy().tobytes(),
        "numpy rng": pickle.dumps(np.random.get_state()),  # noqa: NPY002
        "python rng": random.getstate(),
        "environment": dict(os.environ),
    }


def get_new_thread_count():
    """Return PyTorch's thread count in a new thread."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(torch.get_num_threads).result()


@pytest.fixture(scope="module")
def train_model(two_cluster_ratings):
    return lambda name: rr.train(two_cluster_ratings, MODELS[name], device="cpu", threads=1)


@pytest.fixture(scope="module")
def get_expected_checksum(train_model):
    return cache(lambda name: train_model(name).checksum)


@pytest.mark.parametrize("model_name", MODELS)
@pytest.mark.parametrize("context_name", HOST_CONTEXTS)
def test_host_modes_do_not_change_model(
    train_model, get_expected_checksum, model_name, context_name
):
    expected = get_expected_checksum(model_name)
    with HOST_CONTEXTS[context_name]():
        host_state = get_host_state()
        assert train_model(model_name).checksum == expected
        assert get_host_state() == host_state


def test_training_restores_host_thread_counts(train_model, host_thread_count):
    expected = torch.__config__.parallel_info()  # includes OpenMP's and MKL's counts
    train_model("cranet")
    assert torch.__config__.parallel_info() == expected
    assert get_new_thread_count() == host_thread_count


def test_overlapping_fits_restore_host_thread_count(host_thread_count):
    second_started, first_finished = threading.Event(), threading.Event()

    def run_second_fit():
        with limit_thread_pools():
            second_started.set()
            assert first_finished.wait(timeout=60)
            return torch.get_num_threads()

    with ThreadPoolExecutor(1) as executor:
        with limit_thread_pools():
            second_fit = executor.submit(run_second_fit)
            assert second_started.wait(timeout=60)
        first_finished.set()
        assert second_fit.result() == 1
    assert torch.get_num_threads() == get_new_thread_count() == host_thread_count


def test_overlapping_fits_share_deterministic_mode():
    with ExitStack() as first_fit, ExitStack() as second_fit:
        first_fit.enter_context(use_deterministic_algorithms())
        second_fit.enter_context(use_deterministic_algorithms())
        first_fit.close()
        assert torch.are_deterministic_algorithms_enabled()
    assert not torch.are_deterministic_algorithms_enabled()


def test_rank_variables_are_ignored_without_torchrun(
    run_command, two_cluster_ratings, tmp_path, monkeypatch
):
    two_cluster_ratings.write_csv(data_path := tmp_path / "ratings.csv")
    arguments = "train", data_path, "--model", "cranet", "--set", "epochs=2", "--device", "cpu"
    assert run_command(*arguments, "-o", tmp_path / "expected").status == 0
    for name, value in {"WORLD_SIZE": "4", "RANK": "3", "LOCAL_RANK": "3"}.items():
        monkeypatch.setenv(name, value)
    assert run_command(*arguments, "-o", tmp_path / "actual").status == 0
    assert rr.load(tmp_path / "actual").checksum == rr.load(tmp_path / "expected").checksum


def test_local_rank_selects_gpu_only_under_torchrun(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert resolve_device("cuda").index == 0
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    assert resolve_device("cuda").index == 1
