import time
from collections import Counter
from statistics import median

import optuna
import pytest

import reflectrec as rr
from reflectrec.evaluation.space import build_search_space
from reflectrec.models.registry import BUILTIN_MODELS, get_model_class
from reflectrec.recommender.config_file import choose_model


def list_trial_values(result):
    return [(trial.number, trial.settings, trial.state, trial.score) for trial in result.trials]


def test_best_trial_is_written_as_config(ratings, tmp_path):
    result = rr.tune(ratings, rr.Bias(item_damping=50), tmp_path / "best.toml", trials=12)
    assert result.score == min(trial.score for trial in result.trials) < result.start_score
    assert result.model.item_damping == 50
    assert choose_model(config=tmp_path / "best.toml") == result.model
    assert result.rows == {"train": 2430, "validation": 270, "set_aside": 300}


def test_ranking_metric_is_maximized(ratings):
    result = rr.tune(ratings, rr.CRANet(epochs=3), metric="Recall@5", trials=3, split="none")
    assert (result.metric, result.rows["set_aside"]) == ("recall@5", 0)
    assert result.score == max(trial.score for trial in result.trials)


def test_search_space_follows_field_metadata(fake_model_class):
    space = build_search_space(fake_model_class(item_damping=1), "rating")
    kinds = {name: type(distribution).__name__ for name, distribution in space.items()}
    assert kinds == {"user_damping": "FloatDistribution", "stages": "IntDistribution"}


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_every_search_range_gives_valid_settings(name):
    model = get_model_class(name)()
    for head in model.heads:
        try:
            space = build_search_space(model, head)
        except rr.SettingsError as error:
            assert "left to tune" in str(error)
            continue
        for seed in range(5):
            study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
            assert model.replace(**study.ask(space).params) != model


def test_trials_are_pruned_or_recorded_as_failed(ratings, fake_model_class):
    result = rr.tune(ratings, fake_model_class(max_user_damping=15), trials=20)
    assert {trial.state for trial in result.trials} == {"complete", "pruned", "failed"}
    for trial in result.trials[1:]:
        assert (trial.state == "failed") == (trial.settings["user_damping"] > 15)


def test_pruning_compares_scores_within_each_stage(ratings):
    class TwoStageModel(rr.Bias):
        def fit_rating(self, training_data, context):
            context.create_child("first").report_validation(0.5, 0.1)
            context.create_child("second").report_validation(0.2, self.user_damping or 5)
            context.create_child("second").report_validation(0.5, self.user_damping or 5)
            return super().fit_rating(training_data, context)

    trials, complete_scores = rr.tune(ratings, TwoStageModel(), trials=12).trials, []
    for trial in trials:
        score = trial.settings.get("user_damping", 5)
        is_worse = len(complete_scores) >= 4 and score > median(complete_scores)
        assert trial.state == ("pruned" if is_worse else "complete")
        complete_scores += [] if is_worse else [score]
    assert len(complete_scores) < len(trials)


def test_time_limit_discards_the_running_trial(ratings, tmp_path):
    class EndlessModel(rr.Bias):
        def fit_rating(self, training_data, context):
            while self.user_damping:  # unset only in trial 0
                context.report_progress(0.5)
                time.sleep(0.01)
            return super().fit_rating(training_data, context)

    result = rr.tune(ratings, EndlessModel(), time_limit=1, checkpoint=tmp_path)
    assert [trial.number for trial in result.trials] == [0]
    assert rr.tune(ratings, EndlessModel(), trials=1, checkpoint=tmp_path).resumed == 1


def test_interrupted_search_resumes_to_same_result(
    ratings, fake_model_class, tmp_path, recorded_fits
):
    def interrupt(stage, progress_fraction, status):
        if progress_fraction > 0.5:
            raise KeyboardInterrupt

    options = {"trials": 12, "checkpoint": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        rr.tune(ratings, fake_model_class(), progress=interrupt, **options)
    resumed = rr.tune(ratings, fake_model_class(), **options)
    assert resumed.resumed == 7
    assert len(recorded_fits) == sum(trial.state == "complete" for trial in resumed.trials)
    assert list_trial_values(resumed) == list_trial_values(
        rr.tune(ratings, fake_model_class(), trials=12)
    )


def test_checkpoint_keeps_trials_of_each_dataset_separate(ratings, tmp_path):
    resumed = [
        rr.tune(table, "bias", trials=2, checkpoint=tmp_path).resumed
        for table in (ratings, ratings[1:], ratings)
    ]
    assert resumed == [0, 0, 2]


def test_expired_time_limit_runs_only_first_trial(ratings):
    result = rr.tune(ratings, "bias", time_limit=1e-9)
    assert (len(result.trials), result.model) == (1, rr.Bias())


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("popular", {}, "left to tune"),
        ("bias", {"trials": 0}, "`trials`"),
        ("bias", {"metric": "auc"}, "`metric`"),
        ("bias", {"metric": "ndcg@10"}, "no ranking head"),
        ("cranet", {"metric": "rmse", "task": "ranking"}, "Got 'rmse' with `task='ranking'`"),
        ("bias", {"folds": 3}, "one split"),
    ],
)
def test_invalid_options_fail_without_writing_files(ratings, tmp_path, model, options, message):
    with pytest.raises(rr.SettingsError, match=message):
        rr.tune(ratings, model, tmp_path / "best.toml", **options)
    assert not list(tmp_path.iterdir())


def test_cluster_evaluation_matches_local_evaluation(ratings, scheduler):
    expected, actual = (
        rr.evaluate(ratings, "bias", folds=2, scheduler=s) for s in (None, scheduler)
    )
    assert (actual["models"], actual["differences"]) == (
        expected["models"],
        expected["differences"],
    )


def test_killing_a_worker_loses_no_finished_trial(ratings, fake_model_class, scheduler, tmp_path):
    model = fake_model_class(log_path=str(tmp_path / "log"), crash_fit_number=6)
    result = rr.tune(ratings, model, trials=12, scheduler=scheduler)
    log_rows = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert [trial.number for trial in result.trials] == list(range(12))
    assert "failed" not in {trial.state for trial in result.trials}
    repeated_dampings = [
        damping for damping, n in Counter(damping for _, damping in log_rows).items() if n > 1
    ]
    # At most the two running trials repeat: the other's result may not have been collected.
    assert log_rows[5][1] in repeated_dampings
    assert len(repeated_dampings) <= 2
