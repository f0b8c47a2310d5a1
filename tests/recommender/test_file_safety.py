"""Concurrent writers, permissions, and the files that a command must not replace."""

import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import reflectrec as rr

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
needs_root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="needs root")
OTHER_ACCOUNT_ID = 54321


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, two_cluster_ratings, get_trained_model):
    monkeypatch.chdir(tmp_path)
    previous_umask = os.umask(0o022)
    two_cluster_ratings.write_csv("ratings.csv")
    get_trained_model("bias").save("model.rrec")
    Path("new.csv").write_text("user,item,rating\nann,i0,5\n")
    yield
    os.umask(previous_umask)


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def get_user_ids():
    return set(rr.load("model.rrec").model_state.users.ids)


def test_concurrent_updates_and_forget_all_apply():
    commands = [["forget", "model.rrec", "--user", "u0"]]
    Path("link.rrec").symlink_to("model.rrec")
    for index in range(6):
        Path(f"{index}.csv").write_text(f"user,item,rating\nnew{index},i0,5\n")
        commands.append(["update", "model.rrec", f"{index}.csv"])
    expected = get_user_ids() - {"u0"} | {f"new{index}" for index in range(6)}
    processes = [
        subprocess.Popen([sys.executable, "-m", "reflectrec", *command, "-o", output])
        for command, output in zip(commands, ["model.rrec", "link.rrec"] * 4, strict=False)
    ]
    assert [process.wait() for process in processes] == [0] * 7
    assert get_user_ids() == expected
    assert not list(Path().glob(".*"))


def test_lock_serializes_threads():
    def add_user(user_id):
        with rr.lock("model.rrec"):
            rr.load("model.rrec").update([(user_id, "i0", 5)]).save("model.rrec")

    user_ids = {f"new{index}" for index in range(12)}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_user, user_ids))
    assert get_user_ids() >= user_ids


def test_saving_stale_model_is_rejected():
    first, second = rr.load("model.rrec"), rr.load("model.rrec")
    first.forget("u0").save("model.rrec")
    with pytest.raises(rr.OutputError, match=r"has changed since.*reflectrec\.lock"):
        second.update("new.csv").save("model.rrec")
    assert "u0" not in get_user_ids()
    first.forget("u0").update("new.csv").save("model.rrec")  # over its own earlier save
    assert "ann" in get_user_ids()


@pytest.mark.parametrize(
    ("source_mode", "expected_mode"), [(0o600, 0o600), (0o640, 0o640), (0o444, 0o644)]
)
@pytest.mark.parametrize(
    ("source", "command_line"),
    [
        ("ratings.csv", "train ratings.csv --model bias -o out"),
        ("ratings.csv", "evaluate ratings.csv --model bias --report out"),
        ("new.csv", "update model.rrec new.csv -o out"),
        ("model.rrec", "update model.rrec new.csv -o out"),
        ("model.rrec", "forget model.rrec --user u0 -o out"),
        ("model.rrec", "evaluate new.csv --fitted model.rrec --report out"),
        ("model.rrec", "export model.rrec --format onnx -o out"),
        ("model.rrec", "export model.rrec --format vectors -o out.parquet"),
        ("model.rrec", "recommend model.rrec --all -o out.csv"),
    ],
)
def test_output_is_no_more_readable_than_input(
    run_command, source, command_line, source_mode, expected_mode
):
    Path(source).chmod(source_mode)
    assert run_command(*command_line.split()).status == 0
    assert get_mode(command_line.split()[-1]) == expected_mode


def test_python_api_and_private_directories_restrict_output():
    Path("private").mkdir(0o700)
    shutil.copy("ratings.csv", "private")
    model = rr.train("private/ratings.csv", "bias").update([("ann", "i0", 5)])
    for path, expected_mode in ("outside.rrec", 0o600), ("private/inside.rrec", 0o644):
        model.save(path)
        assert get_mode(path) == expected_mode
    Path("ratings.csv").chmod(0o600)
    with Path("ratings.csv").open("rb") as file:
        rr.train(file, "bias").save("stream.rrec")
    assert get_mode("stream.rrec") == 0o600


def test_checkpoints_are_readable_only_by_owner():
    rr.train("ratings.csv", rr.BayesMF(rank=2, sweeps=3), checkpoint="progress")
    rr.tune("ratings.csv", "bias", trials=1, checkpoint="trials")
    files = [path for name in ("progress", "trials") for path in Path(name).rglob("*.*")]
    assert len(files) > 2 and {get_mode(path) for path in files} == {0o600}


@needs_root
def test_new_file_inherits_input_group():
    os.chown("ratings.csv", -1, OTHER_ACCOUNT_ID)
    Path("ratings.csv").chmod(0o640)
    rr.train("ratings.csv", "bias").save("out.rrec")
    assert (get_mode("out.rrec"), Path("out.rrec").stat().st_gid) == (0o640, OTHER_ACCOUNT_ID)


@needs_root
def test_replaced_file_keeps_owner_and_mode(run_command):
    os.chown("model.rrec", OTHER_ACCOUNT_ID, OTHER_ACCOUNT_ID)
    Path("model.rrec").chmod(0o640)
    assert run_command("update", "model.rrec", "new.csv", "-o", "model.rrec").status == 0
    file_status = Path("model.rrec").stat()
    assert (file_status.st_uid, file_status.st_gid) == (OTHER_ACCOUNT_ID, OTHER_ACCOUNT_ID)
    assert get_mode("model.rrec") == 0o640


@pytest.mark.parametrize(
    "command_line",
    ["update model.rrec new.csv", "forget model.rrec --user u0", "train new.csv", "demo"],
)
def test_model_does_not_overwrite_other_file_types(run_command, command_line):
    content = Path("ratings.csv").read_bytes()
    result = run_command(*command_line.split(), "-o", "ratings.csv")
    assert result.status == 2 and "not a reflectrec model" in result.err
    with pytest.raises(rr.OutputError, match="not a reflectrec model"):
        rr.load("model.rrec").save("ratings.csv")
    assert Path("ratings.csv").read_bytes() == content


@pytest.mark.parametrize("size", [0, 100])
def test_model_overwrites_empty_or_truncated_file(size):
    Path("out.rrec").write_bytes(Path("model.rrec").read_bytes()[:size])
    rr.load("model.rrec").save("out.rrec")
    assert rr.load("out.rrec").checksum == rr.load("model.rrec").checksum


def test_single_file_mount_is_rejected_before_reading_data():
    shutil.copy("model.rrec", "mounted model.rrec")
    script = 'mount --bind model.rrec "mounted model.rrec" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    command = [sys.executable, "-m", "reflectrec", "train", "none.csv", "-o", "mounted model.rrec"]
    result = subprocess.run([*prefix, *command], capture_output=True, text=True)
    assert result.returncode == 2 and "mount point" in result.stderr
