"""Compare training on a GPU with the same machine's CPU: devices.py DIRECTORY NAME...

NAME is MODEL_NAME:TASK, or `dense` for the dense baseline on the GPU. Each model is fitted twice
on each device. The second fit is timed, and both are expected to have the same score.
"""

import sys
import time

import dense
import torch
from convergence import print_time_to_targets
from split import load_split

import reflectrec as rr


def compare_devices(train, test, model_name, task):
    options = {"task": task} | ({"liked_from": "any"} if task == "ranking" else {})
    metric = "rmse" if task == "rating" else "recall@20"
    for device in "cpu", "cuda":
        torch.cuda.reset_peak_memory_stats()
        scores = []
        for _ in range(2):
            start = time.perf_counter()
            model = rr.train(train, model_name, device=device, **options)
            seconds = time.perf_counter() - start
            evaluation = rr.evaluate(test, fitted=model, task=task, k=20)
            scores.append(evaluation["models"][model_name][metric])
        line = f"{model_name}:{task} on {device}: {seconds:.2f} s, {metric} {scores[1]:.4f}"
        if device == "cuda":
            line += f", {torch.cuda.max_memory_allocated() / 1e9:.2f} GB on the GPU"
        if scores[0] != scores[1]:
            line += f", but {scores[0]} in the first fit"
        print(line, flush=True)


def main(directory, *names):
    train, test = load_split(directory)
    for name in names:
        if name == "dense":
            print_time_to_targets(name, dense.train_epochs(train, test, device="cuda"))
        else:
            compare_devices(train, test, *name.split(":"))


if __name__ == "__main__":
    main(*sys.argv[1:])
