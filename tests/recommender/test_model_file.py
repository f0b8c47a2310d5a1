import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file, save_file

import reflectrec as rr
from reflectrec.models.registry import BUILTIN_MODELS, get_model_class
from reflectrec.recommender.model_file import FORMAT_VERSION
from reflectrec.serialization.checksum import compute_checksum

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and resource limits")


def rewrite_model_file(path, modify=lambda arrays: None, version=FORMAT_VERSION):
    """Apply `modify` to the arrays of a model file, and write them with a matching checksum."""
    arrays = load_file(path)
    modify(arrays)
    label = {"format_version": version, "checksum": compute_checksum(arrays)}
    save_file(arrays, path, {"reflectrec": json.dumps(label)})


@pytest.fixture
def bias_model_path(get_trained_model, tmp_path):
    get_trained_model("bias").save(tmp_path / "model.rrec")
    return tmp_path / "model.rrec"


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_reloaded_model_gives_same_results(get_trained_model, two_cluster_ratings, tmp_path, name):
    model, history = get_trained_model(name), two_cluster_ratings[:50]
    model.save(tmp_path / "model.rrec")
    loaded = rr.load(tmp_path / "model.rrec")
    assert loaded.info() == model.info()
    assert loaded.recommend().equals(model.recommend())
    assert loaded.recommend(history=history).equals(model.recommend(history=history))
    if "rating" in get_model_class(name).heads:
        expected = model.predict(two_cluster_ratings, interval=0.9)
        assert loaded.predict(two_cluster_ratings, interval=0.9).equals(expected)
    loaded.save(tmp_path / "copy.rrec")
    assert (tmp_path / "copy.rrec").read_bytes() == (tmp_path / "model.rrec").read_bytes()


def test_ids_round_trip(tmp_path):
    ids = ["007", "NA", "é", "12345678901234567890", 'a"b\\c', "=1+1", "😀"]
    table = pl.DataFrame({"user": ids, "item": ids[::-1], "rating": [1, 2, 3, 4, 5, 1, 2]})
    rr.train(table, "bias").save(tmp_path / "model.rrec")
    result = rr.load(tmp_path / "model.rrec").recommend(include_seen=True)
    assert set(result["user"]) == set(result["item"]) == set(ids)


def test_corrupted_file_is_rejected_or_unchanged(bias_model_path):
    content, checksum = bias_model_path.read_bytes(), rr.load(bias_model_path).checksum
    header_size = 8 + int.from_bytes(content[:8], "little")
    rng, rejected_count = np.random.default_rng(0), 0
    for iteration in range(400):
        data = bytearray(content)
        offset = rng.integers(header_size if iteration % 8 < 4 else len(data))
        match iteration % 4:
            case 0:
                del data[offset:]
            case 1:
                data[offset] ^= 1 << rng.integers(8)
            case 2:
                data[offset:offset] = rng.bytes(rng.integers(1, 9))
            case 3:
                data[offset] = rng.choice(list(b'0123456789"[],'))
        bias_model_path.write_bytes(data)
        try:
            assert rr.Recommender(rr.load(bias_model_path).model_state).checksum == checksum
        except rr.ModelFileError:
            rejected_count += 1
    assert rejected_count > 380


def test_non_model_files_are_rejected(bias_model_path, tmp_path):
    save_file({"weight": np.ones(3)}, tmp_path / "other.safetensors")
    (tmp_path / "ratings.csv").write_text("user,item\n1,2\n")
    (tmp_path / "empty").touch()
    for name in "other.safetensors", "ratings.csv", "empty":
        with pytest.raises(rr.ModelFileError, match="not a reflectrec model"):
            rr.load(tmp_path / name)
    for path, message in (tmp_path, "not a file"), (tmp_path / "none", "does not exist"):
        with pytest.raises(rr.ModelFileError, match=message):
            rr.load(path)


def test_newer_format_version_requests_upgrade(bias_model_path):
    rewrite_model_file(bias_model_path, version=FORMAT_VERSION + 1)
    with pytest.raises(rr.ModelFileError, match=f"version {FORMAT_VERSION + 1}.*Upgrade"):
        rr.load(bias_model_path)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("description", np.frombuffer(b'{"kind":"os.system","fields":{}}', np.uint8)),
        ("description", np.frombuffer(b"[" * 100_000, np.uint8)),
        ("description", np.frombuffer(b"7", np.uint8)),
        ("users.ids", np.frombuffer(b'["one"]', np.uint8)),
        ("histories.events.indices", np.array([10**9], np.int32)),
        ("rating.fallback.user_bias", np.zeros(3, np.float32)),
    ],
)
def test_inconsistent_contents_are_rejected(bias_model_path, name, value):
    name = name if name in load_file(bias_model_path) else name.replace("fallback", "predictor")
    assert name in load_file(bias_model_path)
    rewrite_model_file(bias_model_path, lambda arrays: arrays.update({name: value}))
    with pytest.raises(rr.ModelFileError, match="cannot use"):
        rr.load(bias_model_path)


# Forks a writer for each line of input, so that 100 kills need only one interpreter start.
WRITER_SCRIPT = """
import itertools, os, sys
import reflectrec as rr
from reflectrec.recommender import model_file

models = [model_file.encode_tree(rr.load(path).model_state) for path in sys.argv[2:]]
model_file.encode_tree = lambda arrays: arrays  # Polars is not fork-safe
for _ in sys.stdin:
    if not os.fork():
        # The first write is the slowest, and could outlast every delay on a busy machine.
        model_file.write_model(models[0], sys.argv[1])
        print(os.getpid(), flush=True)
        for arrays in itertools.cycle(models):
            model_file.write_model(arrays, sys.argv[1])
    os.wait()
    print("exited", flush=True)
"""


@posix_only
def test_sigkill_during_save_leaves_complete_model(bias_model_path, model_path, tmp_path):
    target = tmp_path / "target.rrec"
    target.write_bytes(bias_model_path.read_bytes())
    command = [
        sys.executable,
        "-W",
        "ignore",
        "-c",
        WRITER_SCRIPT,
        target,
        bias_model_path,
        model_path,
    ]
    checksums, pipes = set(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as writer:
        for delay in np.random.default_rng(0).uniform(0, 0.02, 100):
            print(file=writer.stdin, flush=True)
            child_pid = int(writer.stdout.readline())
            time.sleep(delay)
            os.kill(child_pid, signal.SIGKILL)
            assert writer.stdout.readline() == "exited\n"
            checksums.add(rr.load(target).checksum)
    assert checksums <= {rr.load(path).checksum for path in (bias_model_path, model_path)}
    assert list(tmp_path.glob(".target.rrec.*")), "no SIGKILL interrupted a save"


@posix_only
def test_full_disk_keeps_old_file_and_leaves_no_temporary_file(bias_model_path, get_trained_model):
    import resource

    content, model = bias_model_path.read_bytes(), get_trained_model("cranet")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(rr.OutputError, match="too large"):
            model.save(bias_model_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert bias_model_path.read_bytes() == content
    assert list(bias_model_path.parent.iterdir()) == [bias_model_path]
