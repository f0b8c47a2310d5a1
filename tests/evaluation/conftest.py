import os
import signal
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest

from reflectrec.data.synthetic import SyntheticRatings
from reflectrec.errors import TrainingError
from reflectrec.models.baselines.bias import Bias
from reflectrec.models.config import Search
from reflectrec.models.validation import compute_validation_rmse


@pytest.fixture(scope="session")
def ratings():
    """3,000 ratings with integer IDs and a long tail of items."""
    return SyntheticRatings(user_count=150, item_count=200, row_count=3000, rank=2).generate_frame()


@pytest.fixture(scope="session")
def timestamped_ratings(ratings):
    timestamps = 1_600_000_000 + 1000 * np.random.default_rng(1).permutation(len(ratings))
    return ratings.with_columns(timestamp=timestamps)


@pytest.fixture
def recorded_fits(monkeypatch):
    """The model file's checksum and the training rows of each fit in this process, in order."""
    from reflectrec.evaluation import evaluator
    from reflectrec.recommender.recommender import Recommender

    records, fit_model = [], evaluator.fit_model

    def record_fit(dataset, *arguments):
        model_state = fit_model(dataset, *arguments)
        records.append((Recommender(model_state).checksum, dataset.to_frame()))
        return model_state

    monkeypatch.setattr(evaluator, "fit_model", record_fit)
    return records


@pytest.fixture(scope="session")
def fake_model_class():
    """A fast model that reports a validation curve, can diverge, and can kill its process."""

    class FakeModel(Bias):
        stages: Annotated[int, Search(1, 4)] = 2
        mode: Annotated[str, Search(choices=("a", "b"), head="ranking")] = "a"
        max_user_damping: float = 1000  # training diverges above this
        log_path: str = ""  # each fit appends a line when it starts
        crash_fit_number: int = 0  # the fit, counted from 1, that kills its process

        def fit_rating(self, training_data, context):
            if self.log_path:
                line, number = f"{os.getpid()} {self.user_damping}", self.crash_fit_number
                with Path(self.log_path).open("a") as file:
                    print(line, file=file)
                if Path(self.log_path).read_text().splitlines()[number - 1 : number] == [line]:
                    os.kill(os.getpid(), signal.SIGKILL)
            if (self.user_damping or 0) > self.max_user_damping:
                raise TrainingError("It diverged.")
            result = super().fit_rating(training_data, context)
            score = compute_validation_rmse(result.validation_scorer, training_data)
            for step in range(1, 6):
                context.report_validation(step / 5, score)
            return result

    return FakeModel


@pytest.fixture(scope="module")
def scheduler():
    """The address of two worker processes on loopback."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster.scheduler_address
