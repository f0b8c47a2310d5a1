from dataclasses import replace

import numpy as np
import pytest
import torch

from reflectrec.data.events import EventLog
from reflectrec.execution.context import RunContext
from reflectrec.testing.datasets import generate_training_data


@pytest.fixture(scope="session")
def training_data():
    """The contract's low-rank ratings, without timestamps."""
    data = generate_training_data()
    return replace(data, events=replace(data.events, timestamps=None))


@pytest.fixture(scope="session")
def context():
    return RunContext(device="cpu")


@pytest.fixture(params=range(3))
def random_matrix(request):
    """Items × users as a dense tensor and as events, with an empty row and an empty column."""
    rng = np.random.default_rng(request.param)
    shape = rng.integers(9, 20, size=2)
    matrix = rng.integers(1, 6, shape) * (rng.random(shape) < 0.4)
    matrix[2] = matrix[:, 3] = 0
    items, users = (indices.astype(np.int32) for indices in matrix.nonzero())
    ratings = matrix[items, users].astype(np.float32)
    return torch.tensor(matrix).double(), EventLog(users, items, ratings, None, *shape[::-1])
