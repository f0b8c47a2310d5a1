"""Registers the commands, and converts an error into a message and an exit status."""

import atexit
import gc
import re
import signal
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import reflectrec
from reflectrec.cli import deployment, evaluation, queries, training
from reflectrec.cli.option_names import translate_message, use_command_options
from reflectrec.cli.repeated_options import SingleValueCommand
from reflectrec.cli.terminal import print_diagnostic, print_library_log
from reflectrec.errors import ReflectrecError
from reflectrec.serialization.database_urls import redact_password

_ARGUMENTS_KEY = "reflectrec.arguments"  # in the Typer context's `meta`
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": training.run_demo,
    "inspect": training.inspect_data,
    "train": training.train_model,
    "info": training.describe_model,
    "predict": queries.predict_ratings,
    "recommend": queries.recommend_items,
    "similar": queries.find_similar,
    "explain": queries.explain_score,
    "evaluate": evaluation.evaluate_models,
    "tune": evaluation.tune_model,
    "study": evaluation.run_study,
    "update": deployment.update_model,
    "forget": deployment.forget_users,
    "serve": deployment.serve_model,
    "export": deployment.export_model,
}


class _CommandGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[_ARGUMENTS_KEY] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:  # a usage error
            error.message = _redact_arguments(error.message, ctx)
            raise
        except EOFError as error:
            # Typer reports any EOFError as a canceled prompt ("Aborted!"), and no command prompts.
            raise RuntimeError(f"Unexpected end of a file or stream: {error}") from error


def _redact_arguments(message: str, context: Any) -> str:
    """Return `message` without the passwords of the command-line arguments that it quotes."""
    for argument in sorted(context.meta[_ARGUMENTS_KEY], key=len, reverse=True):
        value = re.sub(r"^(?:--[\w-]+=|-\w)", "", argument)
        for text in value, str(Path(value)), repr(value)[1:-1]:
            message = message.replace(text, redact_password(text))
    return message


class _Command(SingleValueCommand):
    """Prints the library's warnings and errors with option names. An error exits with 2."""

    def invoke(self, ctx: Any) -> Any:
        # The server configures its own log handler; a second one would duplicate each record.
        log_context = nullcontext() if self.name == "serve" else print_library_log()
        with use_command_options(ctx), log_context:
            try:
                return super().invoke(ctx)
            except ReflectrecError as error:
                print_diagnostic(f"Error: {translate_message(_redact_arguments(str(error), ctx))}")
                sys.exit(2)


app = typer.Typer(
    cls=_CommandGroup,
    help=reflectrec.__doc__.partition("\n")[0] + " Start with: reflectrec demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

for command_name, command in _COMMANDS.items():
    app.command(command_name, cls=_Command)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"reflectrec {reflectrec.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Exit with 0 on success, 2 on a usage or input error, and otherwise 1."""
    if arguments is None:
        # This is the process's entry point, so it may configure the garbage collector. Collections
        # during imports and at exit would take a sixth of a query's time.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    # SystemExit unwinds the stack, which removes a partially written temporary file.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(arguments, prog_name="reflectrec")
    except MemoryError:
        print_diagnostic(
            "Error: out of memory. Use less data, a smaller model or a larger machine."
        )
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
