"""Complete fits: interrupted and resumed, diverging, on a GPU, and across processes."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import reflectrec as rr
from reflectrec.models.registry import get_model_class
from reflectrec.training import checkpoints

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


class Interruption(BaseException):
    pass


def create_interrupting_callback(step_count):
    remaining_steps = iter(range(step_count))

    def report_progress(*_):
        if next(remaining_steps, None) is None:
            raise Interruption

    return report_progress


@pytest.mark.parametrize(
    "model",
    [
        rr.CRANet(epochs=6),
        rr.DCCR(epochs=4, fusion_epochs=2),
        rr.DAE(epochs=3, layers=5, greedy=True, batch_norm=True),
        rr.BayesMF(sweeps=30),
        rr.Auto(rating_members="bayes-mf,cranet", ranking_members="ease,cranet"),
    ],
    ids=lambda model: model.name,
)
def test_interrupted_fit_resumes_to_same_model(two_cluster_ratings, tmp_path, monkeypatch, model):
    monkeypatch.setattr(checkpoints, "_WORK_TO_SAVE_TIME_RATIO", 0 if model.name != "auto" else 5)
    steps = []
    expected = rr.train(
        two_cluster_ratings, model, device="cpu", progress=lambda *step: steps.append(step)
    )
    interruption_count = 0
    for interruption_count in range(20):  # noqa: B007
        try:
            progress = create_interrupting_callback(len(steps) // 3)
            resumed = rr.train(
                two_cluster_ratings, model, device="cpu", checkpoint=tmp_path, progress=progress
            )
            break
        except Interruption:
            pass
    assert 2 <= interruption_count < 10
    assert resumed.checksum == expected.checksum


def test_divergence_names_learning_rate_and_preserves_output_file(
    run_command, two_cluster_ratings, model_path, tmp_path
):
    two_cluster_ratings.write_csv(data_path := tmp_path / "ratings.csv")
    (output_path := tmp_path / "model").write_bytes(model_path.read_bytes())
    result = run_command(
        "train", data_path, "-o", output_path, "--model", "cranet", "--set", "learning_rate=1e30"
    )
    assert result.status == 2 and "diverged" in result.err and "learning_rate" in result.err
    assert "Traceback" not in result.err and output_path.read_bytes() == model_path.read_bytes()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
def test_missing_gpu_raises_settings_error(two_cluster_ratings):
    with pytest.raises(rr.SettingsError, match="finds 0 CUDA devices"):
        rr.train(two_cluster_ratings, "cranet", device="cuda")


@requires_gpu
def test_gpu_out_of_memory_raises_training_error(two_cluster_ratings):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        with pytest.raises(rr.TrainingError, match=r"ran out of memory.*`device='cpu'`"):
            rr.train(two_cluster_ratings, rr.CRANet(hidden=4000), device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@requires_gpu
@pytest.mark.parametrize("model_name", ["cranet", "dccr"])
def test_same_seed_gives_same_model_on_gpu(two_cluster_ratings, model_name):
    first, second = (
        rr.train(two_cluster_ratings, model_name, device="cuda").predict(two_cluster_ratings)
        for _ in range(2)
    )
    assert first.equals(second)


@requires_gpu
@pytest.mark.parametrize("model_name", ["cranet", "dccr"])
def test_gpu_model_matches_cpu_model(two_cluster_ratings, tmp_path, model_name):
    rr.train(two_cluster_ratings, model_name, device="cuda").save(tmp_path / "model")
    models = rr.load(tmp_path / "model"), rr.train(two_cluster_ratings, model_name, device="cpu")
    on_gpu, on_cpu = (model.predict(two_cluster_ratings)["prediction"] for model in models)
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.1)


@pytest.mark.parametrize("model_name", ["cranet", "dccr"])
def test_torch_operations_match_kernels(two_cluster_ratings, monkeypatch, model_name):
    """PyTorch's operations are the code path of a GPU."""

    def train_and_predict():
        model = rr.train(two_cluster_ratings, model_name, device="cpu")
        return model.predict(two_cluster_ratings)["prediction"]

    expected = train_and_predict()
    for module in "ops.embedding", "training.optimizers":
        monkeypatch.setattr(f"reflectrec.{module}.uses_kernels", lambda _: False)
    np.testing.assert_allclose(train_and_predict(), expected, atol=0.02)


@pytest.mark.parametrize(
    ("model_name", "settings", "tolerance"),
    [
        ("cranet", {"dropout": 0, "orientation": "item", "inputs": "raw"}, 1e-4),
        ("dccr", {"inputs": "raw"}, 0.03),  # each process samples different noise
    ],
)
def test_two_processes_match_one_process(
    two_cluster_ratings, tmp_path, model_name, settings, tolerance
):
    two_cluster_ratings.write_csv(tmp_path / "ratings.csv")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--standalone", "--local-addr", "127.0.0.1", "-m", "reflectrec"]
    command += ["train", "ratings.csv", "-o", "model", "--model", model_name]
    command += ["--device", "cpu", "--threads", "1"]
    for key, value in settings.items():
        command += ["--set", f"{key}={value}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    model = get_model_class(model_name)(**settings)
    models = (
        rr.load(tmp_path / "model"),
        rr.train(two_cluster_ratings, model, device="cpu", threads=1),
    )
    actual, expected = (model.info()["heads"]["rating"]["score"] for model in models)
    assert actual == pytest.approx(expected, abs=tolerance)
