import json

import pytest

import reflectrec as rr


@pytest.fixture
def data_path(timestamped_ratings, tmp_path):
    timestamped_ratings.write_csv(tmp_path / "ratings.csv")
    return tmp_path / "ratings.csv"


def test_evaluate_json_contains_models_and_protocol(run_command, data_path):
    process = run_command(
        "evaluate", data_path, "--model", "bias", "-k", "10,3", "--folds", 2, "--json"
    )
    result = json.loads(process.out)
    assert result["models"] == rr.evaluate(data_path, "bias", k=[3, 10], folds=2)["models"]
    assert {"rmse", "mae", "ndcg@10", "ndcg@3"} <= result["models"]["bias"].keys()
    assert (result["protocol"]["split"], result["protocol"]["splits"]) == ("kfold", 2)


def test_evaluate_prints_both_splits_and_their_scores(run_command, data_path):
    output = run_command("evaluate", data_path, "--model", "bias").out
    result = rr.evaluate(data_path, "bias")
    for summary in result, result["time_cut"]:
        assert summary["protocol"]["description"] in output
        assert f"{summary['models']['bias']['rmse']:.4f}" in output


def test_setting_applies_to_models_that_have_the_field(run_command, data_path):
    models = "--model", "cranet,autorec,bias", "--task", "rating", "--split", "random"
    settings = "--set", "autorec.epochs=1", "--set", "epochs=2", "--set", "user_damping=7"
    details = json.loads(run_command("evaluate", data_path, *models, *settings, "--json").out)[
        "details"
    ]
    assert [row["settings"].get("epochs") for row in details.values()] == [2, 1, None]
    assert details["bias"]["settings"]["user_damping"] == 7


def test_train_and_evaluate_accept_tuned_config(run_command, data_path, tmp_path):
    config, model = tmp_path / "best.toml", tmp_path / "model.rrec"
    arguments = "tune", data_path, "--model", "bias", "--set", "item_damping=90", "-o", config
    assert "4 complete" in run_command(*arguments, "--trials", 4).out
    tuning = json.loads(run_command(*arguments, "--trials", 8, "--json").out)
    assert (tuning["resumed"], len(tuning["trials"])) == (4, 8)
    assert run_command("train", data_path, "--config", config, "-o", model).status == 0
    expected = rr.Bias(**tuning["settings"]).model_dump()
    assert rr.load(model).info()["settings"] == expected != rr.Bias().model_dump()
    result = json.loads(run_command("evaluate", data_path, "--config", config, "--json").out)
    assert result["details"]["bias"]["settings"] == expected


def test_study_prints_measured_and_published_tables(run_command, data_path, tmp_path):
    output = run_command(
        "study", "ablation", data_path, "-o", tmp_path / "out", "--set", "epochs=2"
    ).out
    measured, quoted = output.split("Quoted from the paper")
    assert "CRANet-N" in measured
    assert "0.838" in quoted


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate DATA --model bias --report DATA", "also an input"),
        ("evaluate DATA --model bias --set user_dampin=1", "Did you mean 'user_damping'"),
        ("evaluate DATA --model bias --set cranet.hidden=1", "not one of the models"),
        ("evaluate DATA --model bias --preset paper", "no preset"),
        ("evaluate DATA --model bias -k ten", "list lengths"),
        ("evaluate DATA --fitted m.rrec --set hidden=1", "scored as it is"),
        ("tune DATA -o best.toml", "--model"),
        ("tune DATA --model bias -o DATA", "also an input"),
        ("study ablation DATA -o DATA", "Cannot create the directory"),
    ],
)
def test_invalid_arguments_fail_without_modifying_input(run_command, data_path, arguments, message):
    original_bytes = data_path.read_bytes()
    process = run_command(*(data_path if word == "DATA" else word for word in arguments.split()))
    assert (process.status, process.out) == (2, "")
    assert message in process.err
    assert data_path.read_bytes() == original_bytes
