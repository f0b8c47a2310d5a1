import io
import json
import re

import polars as pl
import pytest

import reflectrec as rr


@pytest.fixture
def working_directory(tmp_path, monkeypatch, two_cluster_ratings, item_titles, model_path):
    monkeypatch.chdir(tmp_path)
    two_cluster_ratings.write_csv("ratings.csv")
    item_titles.write_csv("titles.csv")
    (tmp_path / "model.rrec").write_bytes(model_path.read_bytes())
    (tmp_path / "history.csv").write_text("user,item,rating\nnew,i0,5\nnew,i1,1\n")
    return tmp_path


def read_output_table(result):
    assert result.status == 0, result.err
    return pl.read_csv(io.StringIO(result.out))


def test_demo_reports_generated_data_and_outperforms_baseline(run_command, tmp_path):
    result = run_command("demo", "-o", tmp_path / "demo.rrec")
    assert "generated sample" in result.out and "and is recommended" in result.out
    rmse_lines = result.out.partition("held out\n")[2].splitlines()[:2]
    model_rmse, baseline_rmse = (float(line.split()[1]) for line in rmse_lines)
    assert model_rmse < 0.9 * baseline_rmse
    assert rr.load(tmp_path / "demo.rrec").recommend("1")["title"].null_count() == 0


def test_inspect_train_and_info_agree(run_command, working_directory, two_cluster_ratings):
    summary = json.loads(run_command("inspect", "ratings.csv", "--json").out)
    assert summary["rows"] == len(two_cluster_ratings)
    assert summary["rating_mean"] == pytest.approx(two_cluster_ratings["rating"].mean())
    options = "--model", "bias", "--set", "user-damping=3", "--items", "titles.csv", "--seed", 4
    assert "validation RMSE" in run_command("train", "ratings.csv", "-o", "new.rrec", *options).out
    info = json.loads(run_command("info", "new.rrec", "--json").out)
    assert info["rows"] == len(two_cluster_ratings)
    assert (info["seed"], info["settings"]["user_damping"]) == (4, 3)
    assert "a like is a rating of 4 or more" in run_command("info", "model.rrec").out


def test_info_and_training_summary_list_plugins(run_command, working_directory, monkeypatch):
    arguments = "train", "ratings.csv", "--model", "bias", "-o", "new.rrec"
    assert "Plugins" not in run_command(*arguments).out + run_command("info", "new.rrec").out
    monkeypatch.setattr("reflectrec.recommender.fitting.get_plugin_package", {"bias": "acme"}.get)
    for output in run_command(*arguments).out, run_command("info", "new.rrec").out:
        assert re.search(r"^Plugins +bias \(package acme\)$", output, re.MULTILINE)


@pytest.mark.parametrize("command", ["train", "evaluate", "tune"])
def test_model_option_help_mentions_plugins(run_command, command):
    assert "installed plugins" in " ".join(run_command(command, "--help").out.split())


def test_query_output_matches_python_api(run_command, working_directory):
    model = rr.load("model.rrec")
    (working_directory / "allow.csv").write_text("i2\ni3\ni5\n")
    expected_by_command = {
        "predict model.rrec ratings.csv --interval 0.9": model.predict("ratings.csv", interval=0.9),
        "recommend model.rrec --user u1 nobody -k 3": model.recommend(["u1", "nobody"], 3),
        "recommend model.rrec --all --allow allow.csv": model.recommend(allow=["i2", "i3", "i5"]),
        "recommend model.rrec --history history.csv": model.recommend(history="history.csv"),
        "similar model.rrec --item i3": model.similar("i3"),
        "similar model.rrec --user u3": model.similar(user="u3"),
        "explain model.rrec --user u3 --item i4": model.explain("u3", "i4"),
    }
    for command, expected in expected_by_command.items():
        arguments = command.split()
        actual = read_output_table(run_command(*arguments))
        assert actual.cast(expected.schema).equals(expected), command
        assert json.loads(run_command(*arguments, "--json").out) == expected.to_dicts(), command
        run_command(*arguments, "-o", "out.parquet")
        assert pl.read_parquet("out.parquet").equals(expected), command


def test_explain_warns_about_folded_in_score(run_command, working_directory):
    arguments = "explain", "model.rrec", "--user", "u3", "--item", "i4"
    assert "folded in" in run_command(*arguments, "--head", "rating").err
    assert not run_command(*arguments).err


def test_update_and_forget_can_overwrite_input_model(run_command, working_directory):
    def get_sources():
        result = run_command("recommend", "model.rrec", "--user", "new")
        return set(read_output_table(result)["source"])

    result = run_command("update", "model.rrec", "history.csv", "-o", "model.rrec")
    assert "new rows 2, new users 1." in result.out
    assert get_sources() == {"model"}
    result = run_command("forget", "model.rrec", "--user", "new", "-o", "model.rrec")
    assert "forgotten users 1, forgotten rows 2." in result.out and "train again" in result.out
    assert get_sources() == {"fallback"}


def test_terminal_output_escapes_control_characters_and_ignores_markup(
    run_command, working_directory, monkeypatch
):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    result = run_command("recommend", "model.rrec", "--user", "u1", "--include-seen", "-k", 40)
    assert "[red]Odd\\x1b[2J" in result.out and "\x1b" not in result.out


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train none.csv -o model.rrec", "none.csv"),
        ("train one-column.csv -o model.rrec", "item"),
        ("train words.csv -o model.rrec", "great"),
        ("train ratings.csv -o model.rrec --hidden 3", "--hidden"),
        ("train ratings.csv -o model.rrec --model cranet --set hiden=3", "Did you mean 'hidden'"),
        ("train ratings.csv -o model.rrec --model cranet --set learning_rate=1e30", "diverged"),
        ("train ratings.csv -o model.rrec --config words.csv", "not a config"),
        ("train ratings.csv -o model.rrec --model cranet --device cuda:99", "cuda:99"),
        ("train none.csv -o no/directory/model.rrec", "no directory"),
        ("train ratings.csv -o ratings.csv", "also an input"),
        ("predict model.rrec ratings.csv -o model.rrec", "also an input"),
        ("predict ratings.csv ratings.csv", "not a reflectrec model"),
        ("recommend model.rrec", "--user ID..., --all or --history"),
        ("recommend model.rrec --all --history history.csv", "--user ID..., --all or --history"),
        ("recommend model.rrec u1", "Users come after --user"),
        ("update model.rrec words.csv -o model.rrec", "great"),
        ("forget model.rrec --user nobody -o model.rrec", "no user 'nobody'"),
        ("export model.rrec --format onnx -o model.rrec", "also an input"),
    ],
)
def test_error_names_cause_and_modifies_no_file(run_command, working_directory, command, cause):
    (working_directory / "one-column.csv").write_text("user,rating\n1,5\n2,3\n")
    (working_directory / "words.csv").write_text("user,item,rating\n1,1,5\n1,2,great\n2,1,3\n")
    original_contents = {path: path.read_bytes() for path in working_directory.iterdir()}
    result = run_command(*command.split())
    assert result.status == 2 and cause in result.err and "Traceback" not in result.err
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == original_contents
