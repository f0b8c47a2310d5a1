"""Process-level behavior: imports, thread pools, distributed ranks and pipes."""

import io
import json
import os
import subprocess
import sys

import polars as pl

import reflectrec as rr

HEAVY_LIBRARIES = {"torch", "numba", "scipy", "pandas", "fastapi"}
REPORT_SCRIPT = """
import atexit, json, sys
from reflectrec.cli import main

@atexit.register
def print_report():
    import polars, threadpoolctl
    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    report = {"modules": list(sys.modules), "pools": [polars.thread_pool_size(), *pools]}
    print(json.dumps(report), file=sys.stderr)

main()
"""


def run_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options)


def test_query_needs_only_model_file_and_imports_no_heavy_library(get_trained_model, tmp_path):
    model = get_trained_model("auto")
    model.save(path := tmp_path / "model.rrec")
    result = run_python("-c", REPORT_SCRIPT, "recommend", path, "--user", "u1", "--threads", 1)
    expected, report = model.recommend("u1"), json.loads(result.stderr)
    assert pl.read_csv(io.StringIO(result.stdout))["item"].equals(expected["item"])
    assert not HEAVY_LIBRARIES & set(report["modules"])
    assert set(report["pools"]) == {1}


def test_importing_cli_loads_no_array_library():
    modules = run_python("-c", "import sys, reflectrec.cli; print(*sys.modules)").stdout.split()
    assert not {"numpy", "polars", "pydantic"} & set(modules)


def test_loading_imports_no_model_settings(model_path):
    script = (
        "import sys, reflectrec as rr; rr.load(sys.argv[1]).recommend('u1'); print(*sys.modules)"
    )
    modules = run_python("-c", script, model_path).stdout.split()
    assert not {"pydantic", "reflectrec.models.base"} & set(modules)


def test_translating_a_setting_imports_no_heavy_library():
    script = (
        "import sys, reflectrec.cli.option_names as option_names;"
        "assert 'hidden' in option_names._collect_setting_names(); print(*sys.modules)"
    )
    assert not HEAVY_LIBRARIES & set(run_python("-c", script).stdout.split())


def test_every_public_name_resolves():
    assert all(getattr(rr, name) is not None for name in rr.__all__)


def test_only_main_process_prints_and_saves(
    run_command, two_cluster_ratings, tmp_path, monkeypatch
):
    two_cluster_ratings.write_csv(data_path := tmp_path / "ratings.csv")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    output_path = tmp_path / "model.rrec"
    for rank in 1, 0:
        monkeypatch.setenv("RANK", str(rank))
        result = run_command("train", data_path, "--model", "bias", "-o", output_path)
        assert result.status == 0
        assert bool(result.out) == output_path.exists() == (rank == 0)


def test_closed_pipe_prints_no_error(model_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "reflectrec", "recommend", model_path, "--user", "u1"]
    assert subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False).stderr == b""
    os.close(writer)
