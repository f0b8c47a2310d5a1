"""Time reading a file into a sparse matrix, against `polars.read_csv` and Surprise's loader.

    reading.py [--shape ml-10m] [--surprise PYTHON] [--directory DIRECTORY] [--repeats N]
    reading.py --events [--directory DIRECTORY] [--repeats N]

The ratings are synthetic, and have timestamps. With `--events`, the input is instead a log of ten
million typed events, read into an `EventLog`. Each measurement runs in a new process, and is timed
after its imports with the file in the page cache. The fastest of `--repeats` is printed.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from reflectrec.data.synthetic import DATASET_SHAPES, SyntheticRatings


class Reader(NamedTuple):
    setup: str  # untimed statements
    expression: str  # reads `source`


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gigabytes: float


EVENT_COUNT, EVENT_USER_COUNT, EVENT_ITEM_COUNT = 10_000_000, 500_000, 100_000
EVENT_FREQUENCIES = {"view": 0.9, "add_to_cart": 0.07, "purchase": 0.03}
POLARS_READER = Reader("import polars as pl", "pl.read_csv(source)")
FILE_READER = Reader(
    "from reflectrec.io.read import read_dataset", "read_dataset(source).interactions.by_user"
)
EVENT_READER = Reader(FILE_READER.setup, "read_dataset(source).events")
FRAME_READER = Reader(
    f"{FILE_READER.setup}; import pandas as pd; source = pd.read_parquet(source)",
    FILE_READER.expression,
)
SURPRISE_READER = Reader(
    "from surprise import Dataset, Reader",
    "Dataset.load_from_file(source, Reader(line_format='user item rating timestamp', sep='::'))"
    ".build_full_trainset()",
)
# Unlike `getrusage`, VmHWM does not count the memory of the parent process.
SCRIPT_TEMPLATE = """
import re, sys, time
source = sys.argv[1]
{reader.setup}
start, cpu_start = time.perf_counter(), time.process_time()
result = {reader.expression}
seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
print(seconds, cpu_seconds, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def write_files(shape: str, directory: Path) -> tuple[Path, Path, Path]:
    """Return the paths of a CSV, a `::`-delimited and a Parquet file. Existing ones are reused."""
    csv_path, dat_path, parquet_path = (
        directory / f"{shape}.{extension}" for extension in ("csv", "dat", "parquet")
    )
    if not parquet_path.exists():
        frame = SyntheticRatings(*DATASET_SHAPES[shape]).generate_frame()
        timestamps = np.random.default_rng(0).integers(800_000_000, 1_230_000_000, len(frame))
        frame = frame.with_columns(timestamp=pl.Series(timestamps))
        frame.write_csv(csv_path)
        lines = frame.select(pl.concat_str(pl.all(), separator="::"))
        lines.write_csv(dat_path, include_header=False)
        frame.write_parquet(parquet_path)
    return csv_path, dat_path, parquet_path


def write_event_files(directory: Path) -> dict[str, Path]:
    """Return the paths of one event log in three notations. Existing files are reused."""
    paths = {
        "epoch times": directory / "events-epoch.csv",
        "ISO times": directory / "events-iso.csv",
        "text IDs": directory / "events-text-ids.csv",
    }
    if all(path.exists() for path in paths.values()):
        return paths
    rng = np.random.default_rng(0)
    users = rng.integers(EVENT_USER_COUNT, size=EVENT_COUNT)
    # Each user has a few frequent items, so most events repeat a pair.
    items = (7 * users + rng.zipf(1.5, EVENT_COUNT)) % EVENT_ITEM_COUNT
    codes = rng.choice(len(EVENT_FREQUENCIES), EVENT_COUNT, p=list(EVENT_FREQUENCIES.values()))
    frame = pl.DataFrame(
        {
            "user": users,
            "item": items,
            "event": pl.Series(list(EVENT_FREQUENCIES)).gather(codes),
            "timestamp": np.sort(rng.integers(1_700_000_000, 1_730_000_000, EVENT_COUNT)),
        }
    )
    frame.write_csv(paths["epoch times"])
    iso_times = pl.from_epoch("timestamp").dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    frame.with_columns(iso_times).write_csv(paths["ISO times"])
    text_ids = {"user": pl.format("u{}", "user"), "item": pl.format("sku-{}", "item")}
    frame.with_columns(**text_ids).write_csv(paths["text IDs"])
    return paths


def measure_reader(reader: Reader, path: Path, python: str = sys.executable) -> Measurement:
    output = subprocess.check_output([python, "-c", SCRIPT_TEMPLATE.format(reader=reader), path])
    seconds, cpu_seconds, kilobytes = map(float, output.split())
    return Measurement(seconds, cpu_seconds, kilobytes * 1024 / 1e9)


def measure_readers(
    benchmarks: dict[str, tuple[Reader, Path]], repeat_count: int
) -> dict[str, Measurement]:
    repeats = [
        {name: measure_reader(reader, path) for name, (reader, path) in benchmarks.items()}
        for _ in range(repeat_count)
    ]
    return {name: min(repeat[name] for repeat in repeats) for name in benchmarks}


def print_results(title: str, results: dict[str, Measurement]) -> None:
    print(title)
    for name, (seconds, cpu_seconds, gigabytes) in results.items():
        ratio = seconds / results["polars.read_csv"].seconds
        print(f"{name:16}{seconds:7.2f} s{ratio:7.1f} x{cpu_seconds:7.2f} s CPU{gigabytes:7.2f} GB")


def benchmark_events(directory: Path, repeat_count: int) -> None:
    for notation, path in write_event_files(directory).items():
        benchmarks = {"polars.read_csv": (POLARS_READER, path), "CSV": (EVENT_READER, path)}
        results = measure_readers(benchmarks, repeat_count)
        print_results(f"{EVENT_COUNT:,} synthetic events, {notation}", results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=DATASET_SHAPES, default="ml-10m")
    parser.add_argument("--events", action="store_true", help="time an event log instead")
    parser.add_argument("--surprise", metavar="PYTHON", help="an interpreter that has Surprise")
    parser.add_argument("--directory", type=Path, help="where to cache the generated files")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.directory or Path(temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        if arguments.events:
            benchmark_events(directory, arguments.repeats)
            return
        csv_path, dat_path, parquet_path = write_files(arguments.shape, directory)
        benchmarks = {
            "polars.read_csv": (POLARS_READER, csv_path),
            "CSV": (FILE_READER, csv_path),
            "::": (FILE_READER, dat_path),
            "Parquet": (FILE_READER, parquet_path),
            "pandas frame": (FRAME_READER, parquet_path),
        }
        results = measure_readers(benchmarks, arguments.repeats)
        if arguments.surprise:
            results["Surprise, ::"] = measure_reader(SURPRISE_READER, dat_path, arguments.surprise)
    print_results(f"{DATASET_SHAPES[arguments.shape][2]:,} synthetic rows", results)


if __name__ == "__main__":
    main()
