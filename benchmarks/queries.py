"""The speed and memory of `recommend`.

queries.py latency MODEL     one query in Python, and as a whole process
queries.py top-k DIRECTORY   the top 20 of every user, against implicit and the matrix product alone
queries.py memory            `recommend --all` at two user counts, on synthetic data
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from split import compute_matrix_shape, load_split
from timing import format_duration, measure_command, measure_median_seconds

import reflectrec as rr
from reflectrec.data.synthetic import SyntheticRatings
from reflectrec.execution.threads import use_threads

EMBEDDING_SIZE = 64
MEMORY_USER_COUNTS = 50_000, 500_000
# Prints the model's resident MB, and the later peak without the model. Linux only.
MEMORY_SCRIPT = """
import re, sys
from pathlib import Path
import reflectrec as rr
from reflectrec.io.write import write_table

def read_megabytes(field):
    return int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) / 1024

rr.load  # triggers the lazy import
initial_megabytes = read_megabytes("VmRSS")
model = rr.load(sys.argv[1]).as_text()
model_megabytes = read_megabytes("VmRSS") - initial_megabytes
Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
write_table(model.recommend_blocks(), sys.argv[2])
print(model_megabytes, read_megabytes("VmHWM") - model_megabytes)
"""


def benchmark_latency(model_path):
    model, rng = rr.load(model_path), np.random.default_rng(0)
    users, items = model.model_state.users.ids, model.model_state.items.ids
    users = users[rng.permutation(len(users))[:1000]].to_list()
    scale = model.info()["scale"]
    max_rating = scale and scale[1]
    histories = [dict.fromkeys(items[rng.permutation(len(items))[:50]], max_rating) for _ in users]
    with use_threads(1):
        print("known user", format_duration(measure_median_seconds(model.recommend, users)))
        fold_in_seconds = measure_median_seconds(
            lambda history: model.recommend(history=history), histories
        )
    print("50-item history", format_duration(fold_in_seconds))
    usages = [measure_command("recommend", model_path, "--user", user) for user in users[:5]]
    seconds, _, megabytes = np.median(usages, axis=0)
    print(f"whole process {format_duration(seconds)}, {megabytes:.0f} MB")
    print(f"file {Path(model_path).stat().st_size / 1e6:.0f} MB")


def benchmark_top_k(directory):
    from baselines import build_binary_matrix
    from implicit.als import AlternatingLeastSquares

    train, _ = load_split(directory)
    interactions = build_binary_matrix(train, compute_matrix_shape(train))
    model = rr.train(train, rr.CRANet(hidden=EMBEDDING_SIZE - 1, epochs=2), task="ranking")
    state = model.model_state
    user_vectors, item_vectors = state.ranking.ranker.get_embeddings(state.build_queries())
    als = AlternatingLeastSquares(factors=user_vectors.shape[1], iterations=2, random_state=0)
    als.fit(interactions, show_progress=False)
    scores = np.empty((512, len(item_vectors)), dtype=np.float32)

    def multiply_embeddings():
        for start in range(0, len(user_vectors), len(scores)):
            block = user_vectors[start : start + len(scores)]
            np.matmul(block, item_vectors.T, out=scores[: len(block)])

    functions = {
        "reflectrec": lambda: model.recommend(k=20),
        "implicit": lambda: als.recommend(np.arange(interactions.shape[0]), interactions, N=20),
        "matrix product": multiply_embeddings,
    }
    model.recommend(k=20, history=train.head(20_000))  # loads the kernels
    for thread_count in 1, 2:
        als.num_threads = thread_count
        with use_threads(thread_count):
            results = [
                f"{name} {format_duration(measure_median_seconds(function, budget_seconds=0.1))};"
                for name, function in functions.items()
            ]
        print(f"{thread_count} threads:", *results)


def benchmark_memory():
    for user_count in MEMORY_USER_COUNTS:
        rows = SyntheticRatings(
            user_count=user_count, item_count=1000, row_count=10 * user_count
        ).generate_frame()
        with tempfile.TemporaryDirectory() as directory:
            model_path = Path(directory, "model")
            rr.train(rows, rr.CRANet(hidden=32, epochs=1), task="ranking").save(model_path)
            for output_format in "csv", "parquet":
                output_path = Path(directory, f"recommendations.{output_format}")
                command = [sys.executable, "-c", MEMORY_SCRIPT, model_path, output_path]
                output = subprocess.check_output(command)
                model_megabytes, other_megabytes = map(float, output.split())
                print(
                    f"{user_count:,} users, {output_format}: model {model_megabytes:.0f} MB, "
                    f"peak without the model {other_megabytes:.0f} MB"
                )


BENCHMARKS = {"latency": benchmark_latency, "top-k": benchmark_top_k, "memory": benchmark_memory}

if __name__ == "__main__":
    BENCHMARKS[sys.argv[1]](*sys.argv[2:])
