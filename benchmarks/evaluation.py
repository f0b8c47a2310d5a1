"""Time `evaluate --fitted` against the queries that it has to run: evaluation.py MODEL TEST.

The lower bound is `recommend --all` plus `predict`. Each time is the minimum of three runs.
"""

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

from timing import build_command

import reflectrec as rr


def time_function(function):
    return min(timeit.repeat(function, number=1, repeat=3))


def time_command(*arguments):
    command = build_command(*arguments)
    return time_function(lambda: subprocess.run(command, check=True, capture_output=True))


def print_durations(interface, recommend_seconds, predict_seconds, evaluate_seconds):
    ratio = evaluate_seconds / (recommend_seconds + predict_seconds)
    print(
        f"{interface:13} recommend {recommend_seconds:.2f} s, predict {predict_seconds:.2f} s, "
        f"evaluate {evaluate_seconds:.2f} s: {ratio:.2f} times the lower bound"
    )


def main(model_path, test_path):
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "output.csv")
        print_durations(
            "command line",
            time_command("recommend", model_path, "--all", "-o", output_path),
            time_command("predict", model_path, test_path, "-o", output_path),
            time_command("evaluate", test_path, "--fitted", model_path, "--json"),
        )
    model = rr.load(model_path)
    print_durations(
        "Python",
        time_function(model.recommend),
        time_function(lambda: model.predict(test_path)),
        time_function(lambda: rr.evaluate(test_path, fitted=model)),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
