"""Checkpoint files: integrity checks and permissions."""

import os
import re
import shutil
import stat

import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import reflectrec as rr

# Each model, and another with different array shapes.
MODELS = {
    "bayes-mf": (rr.BayesMF(sweeps=2, rank=6), rr.BayesMF(sweeps=2, rank=4)),
    "dae": tuple(rr.DAE(epochs=2, hidden=n, orientation="item", inputs="raw") for n in (8, 4)),
}


def read_checkpoint(path):
    with safe_open(path, "numpy", backend="pread") as file:
        return file.get_tensors(), file.metadata()


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-8])


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[-16] ^= 1
    path.write_bytes(content)


def remove_array(path):
    arrays, metadata = read_checkpoint(path)
    del arrays[min(arrays)]
    save_file(arrays, path, metadata)


def reshape_array(path):
    arrays, metadata = read_checkpoint(path)
    name = min(arrays)
    save_file(arrays | {name: arrays[name][None]}, path, metadata)


def remove_checksum(path):
    save_file(read_checkpoint(path)[0], path)


def replace_with_other_stage(path):
    shutil.copy(path.with_stem("final"), path)


@pytest.mark.parametrize("model_name", MODELS)
@pytest.mark.parametrize(
    "corrupt",
    [
        truncate_file,
        flip_bit,
        remove_array,
        reshape_array,
        remove_checksum,
        replace_with_other_stage,
    ],
)
def test_corrupt_checkpoint_is_rejected_until_deleted(
    two_cluster_ratings, tmp_path, model_name, corrupt
):
    options = {"model": MODELS[model_name][0], "device": "cpu", "checkpoint": tmp_path}
    expected = rr.train(two_cluster_ratings, **options).checksum
    (path,) = tmp_path.rglob("trial.safetensors")
    corrupt(path)
    with pytest.raises(rr.ModelFileError, match=f"{re.escape(str(path))} .*Delete it"):
        rr.train(two_cluster_ratings, **options)
    path.unlink()
    assert rr.train(two_cluster_ratings, **options).checksum == expected


@pytest.mark.parametrize("model_name", MODELS)
@pytest.mark.parametrize("difference", ["shape", "seed"])
def test_checkpoint_of_other_fit_is_rejected(two_cluster_ratings, tmp_path, model_name, difference):
    model, resized_model = MODELS[model_name]
    other_options = (
        {"model": resized_model} if difference == "shape" else {"model": model, "seed": 1}
    )
    rr.train(two_cluster_ratings, model, device="cpu", checkpoint=tmp_path / "first")
    rr.train(two_cluster_ratings, device="cpu", checkpoint=tmp_path / "second", **other_options)
    shutil.copytree(tmp_path / "second/rating", tmp_path / "first/rating", dirs_exist_ok=True)
    with pytest.raises(rr.ModelFileError, match=rf"trial\.safetensors .*{difference}"):
        rr.train(two_cluster_ratings, model, device="cpu", checkpoint=tmp_path / "first")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_stage_directories_are_private(two_cluster_ratings, tmp_path):
    tmp_path.chmod(0o755)
    rr.train(two_cluster_ratings, rr.DAE(epochs=1, hidden=4), device="cpu", checkpoint=tmp_path)
    directories = [path for path in tmp_path.rglob("*") if path.is_dir()]
    assert any(path.parent != tmp_path for path in directories)
    assert {stat.S_IMODE(path.stat().st_mode) for path in directories} == {0o700}
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755
