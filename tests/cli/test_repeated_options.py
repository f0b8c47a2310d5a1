"""A single-valued option with two different values is a usage error in every command."""

import pytest
from typer.main import get_command

from reflectrec.cli.app import app
from reflectrec.cli.repeated_options import SingleValueCommand

COMMANDS = get_command(app).commands


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("evaluate data --test a --test b", ["--test", "'a', 'b'"]),
        ("recommend model --exclude=a --exclude b", ["--exclude", "'a', 'b'"]),
        ("recommend model --history a --history b --history b", ["--history", "'a', 'b'"]),
        ("recommend model -k5 -k 7", ["-k", "'5', '7'"]),
        ("similar model --item a --item b", ["--item", "'a', 'b'"]),
        ("train data -o a --output b", ["--output / -o", "'a', 'b'"]),
        ("train data -o a --model ease --model als", ["--model", "'ease', 'als'"]),
        ("inspect data --scale 1 5 --scale 1 10", ["--scale", "'1 5', '1 10'"]),
    ],
)
def test_conflicting_values_are_rejected(run_command, arguments, expected):
    result = run_command(*arguments.split())
    assert (result.status, result.out) == (2, "")
    assert all(text in result.err for text in ["is not repeatable", *expected])


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_checks_its_options(name):
    assert isinstance(COMMANDS[name], SingleValueCommand)


def test_error_does_not_print_api_keys(run_command):
    result = run_command("serve", "missing.rrec", "--api-key", "secret-1", "--api-key", "secret-2")
    assert "--api-key is not repeatable" in result.err
    assert "secret" not in result.err


def test_equal_values_flags_and_repeatable_options_are_accepted(
    run_command, two_cluster_ratings, tmp_path
):
    two_cluster_ratings.write_csv(tmp_path / "ratings.csv")
    options = "--seed 1 --seed=1 --json --json --model bias --model popular -k 3 -k 5"
    # The last two values are spelled like an option.
    options += " --ignore-user --seed --ignore-user --seed=2"
    assert run_command("evaluate", tmp_path / "ratings.csv", *options.split()).status == 0


def test_help_takes_precedence(run_command):
    assert run_command("evaluate", "--test", "a", "--test", "b", "--help").status == 0
