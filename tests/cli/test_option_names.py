"""The library's parameter names are printed as command-line options."""

import inspect
import json
import logging
from dataclasses import fields, replace

import pytest
import typer
from typer.main import get_command

import reflectrec as rr
from reflectrec.cli.app import app
from reflectrec.cli.option_names import translate_message, use_command_options
from reflectrec.io import read
from reflectrec.io.options import ReadOptions
from reflectrec.plugin import Model
from reflectrec.serving.server import check_access_options

COMMAND_GROUP = get_command(app)
API_FUNCTIONS = {
    "train": rr.train,
    "evaluate": rr.evaluate,
    "tune": rr.tune,
    "study": rr.study,
    "serve": rr.serve,
    **{
        name: getattr(rr.Recommender, name)
        for name in ["predict", "recommend", "similar", "explain", "update", "forget", "export"]
    },
}


def translate_for_command(command_name, message):
    parent = typer.Context(COMMAND_GROUP)
    with use_command_options(typer.Context(COMMAND_GROUP.commands[command_name], parent)):
        return translate_message(message)


@pytest.fixture
def data_path(two_cluster_ratings, tmp_path):
    two_cluster_ratings.write_csv(tmp_path / "ratings.csv")
    return tmp_path / "ratings.csv"


@pytest.mark.parametrize(
    ("command_name", "parameter", "expected"),
    [
        ("train", "user_col", "--user-col"),
        ("train", "user_col=NAME", "--user-col NAME"),
        ("train", "implicit=True", "--implicit"),
        ("train", "implicit=False", "no --implicit"),
        ("train", "skip_bad_rows=False", "--no-skip-bad-rows"),
        ("train", "task='ranking'", "--task ranking"),
        ("train", "task=None", "no --task"),
        ("train", "scale=(1, 5)", "--scale 1 5"),
        ("train", "scale=(-0.5, 1)", "--scale -0.5 1"),
        ("train", "missing_rating=0", "--missing-rating 0"),
        ("train", "missing_rating=[0, 99]", "--missing-rating 0 --missing-rating 99"),
        ("train", "sheet='Q1 sales'", "--sheet 'Q1 sales'"),
        ("train", "sheet='`k`'", "--sheet '`k`'"),
        ("train", r"sheet='a\nb'", r"--sheet 'a\nb'"),
        ("train", "data", "DATA"),
        ("train", "output", "--output"),
        ("recommend", "k", "-k"),
        ("recommend", "users", "--user"),
        ("recommend", "model", "--model"),
        ("evaluate", "k=[5, 10]", "-k 5 -k 10"),
        ("evaluate", "models", "--model"),
        ("evaluate", "test_share=0.2", "--test-share 0.2"),
        ("study", "settings", "--set"),
        ("update", "rows", "NEW_ROWS"),
        ("update", "liked_from='any'", "--liked-from any"),  # an option of other commands
        ("export", "format='onnx'", "--format onnx"),
        ("export", "path", "--output"),
        ("serve", "path", "MODEL"),
        ("train", "learning_rate", "learning_rate (--set learning_rate=VALUE)"),
        ("train", "hidden=500", "--set hidden=500"),
        ("train", "orientation='item'", "--set orientation=item"),
        ("train", "use_time=False", "--set use_time=false"),
        ("train", "rating_members=('bias', 'dae')", """--set rating_members='["bias","dae"]'"""),
    ],
)
def test_parameter_is_translated(command_name, parameter, expected):
    assert translate_for_command(command_name, f"Use `{parameter}`.") == f"Use {expected}."


@pytest.mark.parametrize("command_name", API_FUNCTIONS)
def test_every_python_keyword_is_translated(command_name):
    for name, parameter in inspect.signature(API_FUNCTIONS[command_name]).parameters.items():
        if name not in ("self", "progress") and parameter.kind != parameter.VAR_KEYWORD:
            assert "`" not in translate_for_command(command_name, f"`{name}`")


def test_every_read_option_is_translated():
    for field in fields(ReadOptions):
        expected = "--" + field.name.replace("_", "-")
        assert translate_for_command("info", f"`{field.name}`") == expected


def test_setting_of_imported_plugin_is_translated():
    class PluginModel(Model):
        plugin_depth: int = 1

    assert translate_for_command("train", "`plugin_depth=2`") == "--set plugin_depth=2"


@pytest.mark.parametrize(
    "message",
    ["`progress=True`", "`pip install x`", "`rows`", "`set`", "`k", "``", "`k=`", "k user_col"],
)
def test_other_text_is_unchanged(message):
    assert translate_for_command("train", message) == message


@pytest.mark.parametrize(
    "text", ["`k`", "a `k` b", "it's `k`", "\"`k`\" and '`k`'", "\\' `k` \\", "`", "\n`k`", b"`k`"]
)
def test_quoted_text_is_unchanged(text):
    template = "The model's users' IDs lack {0!r} and ({0!r}). {1}'s limit isn't {1}: {0!r}."
    actual = translate_for_command("recommend", template.format(text, "`k`"))
    assert actual == template.format(text, "-k")


def test_api_key_error_names_environment_variable():
    with pytest.raises(rr.SettingsError) as error:
        check_access_options("example.invalid", None)
    message = translate_for_command("serve", str(error.value))
    assert "--api-key (or REFLECTREC_API_KEY)" in message and "omit --host" in message


def test_error_is_translated(run_command, data_path, tmp_path):
    result = run_command("train", data_path, "-o", tmp_path / "model.rrec", "--liked-from", 9)
    assert result.status == 2
    assert "--liked-from any" in result.err and "`" not in result.err


def test_error_preserves_cells_and_file_names(run_command, tmp_path):
    path = tmp_path / "`scale`.csv"
    path.write_text("user,item,rating\n1,1,5\n1,2,`implicit`\n2,1,3\n")
    message = run_command("inspect", path).err
    assert "`scale`.csv" in message and "'`implicit`'" in message and "--skip-bad-rows" in message


@pytest.mark.parametrize("arguments", [["info"], ["recommend", "--user", "u1"]])
def test_warning_is_translated_and_printed_once(run_command, model_path, monkeypatch, arguments):
    model = rr.load(model_path)

    def load_with_warning(_):
        logging.getLogger("reflectrec.io").warning("Skipped %r. Set `encoding`.", "`k`")
        return model

    monkeypatch.setattr("reflectrec.recommender.loading.load", load_with_warning)
    result = run_command(arguments[0], model_path, *arguments[1:])
    assert (result.status, result.err) == (0, "Skipped '`k`'. Set --encoding.\n")


def test_reading_summary_is_translated(run_command, data_path, monkeypatch):
    dataset = read.read_dataset(data_path)
    reading = dataset.reading | {
        "columns": {"user": {"name": "`k`", "why": "`user_col`"}},
        "bad_rows": ["line 2: '`k`' is outside `scale`"],
        "notes": ["Use `missing_rating=0`."],
    }
    monkeypatch.setattr(read, "read_dataset", lambda *_: replace(dataset, reading=reading))
    summary = json.loads(run_command("inspect", data_path, "--json").out)
    assert summary["columns"] == {"user": {"name": "`k`", "why": "--user-col"}}
    assert summary["bad_rows"] == ["line 2: '`k`' is outside --scale"]
    assert summary["notes"] == ["Use --missing-rating 0."]
    output = run_command("inspect", data_path).out
    for expected in ["user: `k` (--user-col)", *summary["bad_rows"], *summary["notes"]]:
        assert expected in output


def test_left_out_reason_is_translated(run_command, model_path, monkeypatch):
    info = rr.load(model_path).info()
    settings = {"left_out": "Use `hidden=8` or `device='cpu'`."}
    member = {"name": "dae", "score": None, "weight": 0, "settings": settings}
    info["heads"]["rating"]["members"] = [member]
    monkeypatch.setattr(rr.Recommender, "info", lambda _: info)
    for options in [], ["--json"]:
        output = run_command("info", model_path, *options).out
        assert "Use --set hidden=8 or --device cpu." in output and "`" not in output
