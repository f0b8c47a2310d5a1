"""Translates the parameter names in the library's messages into command-line options.

The library writes a parameter in backticks, alone or with a Python literal:

    `user_col`          --user-col
    `implicit=True`     --implicit
    `task='ranking'`    --task ranking
    `scale=(1, 5)`      --scale 1 5
    `hidden=500`        --set hidden=500

The mapping comes from the commands' declarations, in which each parameter has the name of the
Python keyword that it supplies. It is built only for a message that contains a backtick.
"""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from typer.core import TyperArgument, TyperOption

_STRING = r"""(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
# The lookarounds distinguish the quotes of a repr from apostrophes, as in "user's" and "`k`'s".
_QUOTED_TEXT = rf"""(?<![\w'"`)])b?{_STRING}(?!\w)"""
_PARAMETER = rf"""`(?P<name>\w+)(?:=(?P<literal>(?:{_STRING}|[^`'"\n])+))?`"""
# The keys of library results whose values are a message or a list of messages.
_MESSAGE_KEYS = frozenset({"bad_rows", "left_out", "notes", "reason", "why"})

# The running command's Typer context. Not a ContextVar, because worker threads log as well.
_command_context: Any = None


@contextmanager
def use_command_options(context: Any) -> Iterator[None]:
    """Translate messages for the command whose Typer context is `context`."""
    global _command_context
    previous_context, _command_context = _command_context, context
    try:
        yield
    finally:
        _command_context = previous_context


def translate_message(message: str) -> str:
    """Return `message` with options for its parameters. Quoted text and arguments are unchanged."""
    if "`" not in message or _command_context is None:
        return message
    parameters = _collect_parameters(_command_context)

    def translate_match(match: re.Match[str]) -> str:
        name, literal = match["name"], match["literal"]
        if name in parameters:
            return _format_parameter(parameters[name], literal)
        if name is not None and name in _collect_setting_names():
            return _format_setting(name, literal)
        return match[0]

    # Messages also contain file names without quotes.
    argument_patterns = map(re.escape, _find_backticked_arguments(_command_context.params))
    pattern = "|".join([_QUOTED_TEXT, *argument_patterns, _PARAMETER])
    return re.sub(pattern, translate_match, message)


def translate_result(value: Any, key: str | None = None) -> Any:
    """Return a copy of the JSON value `value`, found under `key`, with its messages translated."""
    if isinstance(value, dict):
        return {name: translate_result(child, name) for name, child in value.items()}
    if isinstance(value, list | tuple):
        return [translate_result(child, key) for child in value]
    return translate_message(value) if isinstance(value, str) and key in _MESSAGE_KEYS else value


def _collect_parameters(context: Any) -> dict[str, TyperOption | TyperArgument]:
    """Return the running command's parameters by name, over the other commands' options.

    A keyword whose option has another name, such as `users`, applies only to its own command.
    """
    parameters = {
        option.name: option
        for command in context.find_root().command.commands.values()
        for option in command.params
        if isinstance(option, TyperOption)
        and option.name
        in (option_name.lstrip("-").replace("-", "_") for option_name in option.opts)
    }
    return parameters | {
        parameter.name: parameter for parameter in context.command.params if not parameter.hidden
    }


def _collect_setting_names() -> set[str]:
    """Return the settings of the built-in models and of the plugins that are already imported."""
    from importlib import import_module

    from reflectrec.models.base import Model
    from reflectrec.models.registry import BUILTIN_MODELS

    # Not `get_model_class`, whose scan of the entry points can raise `PluginError`.
    for import_path in BUILTIN_MODELS.values():
        import_module(f"reflectrec.models.{import_path.partition(':')[0]}")
    names: set[str] = set()
    model_classes = [Model]
    while model_classes:
        model_class = model_classes.pop()
        names.update(model_class.model_fields)
        model_classes += model_class.__subclasses__()
    return names


def _find_backticked_arguments(values_by_name: dict[str, Any]) -> list[str]:
    """Return the path components of the command's arguments that look like a parameter."""
    return [
        component
        for values in values_by_name.values()
        for value in (values if isinstance(values, list | tuple) else [values])
        for component in re.split(r"[/\\]", str(value))
        if re.search(_PARAMETER, component)
    ]


def _format_parameter(parameter: TyperOption | TyperArgument, literal: str | None) -> str:
    if isinstance(parameter, TyperArgument):
        option_name = str(parameter.metavar)
    else:
        option_name = (
            f"-{parameter.name}" if f"-{parameter.name}" in parameter.opts else parameter.opts[0]
        )
    if literal is None:
        return f"{option_name} (or {parameter.envvar})" if parameter.envvar else option_name
    try:
        value = ast.literal_eval(literal)
    except ValueError, SyntaxError, TypeError:  # a placeholder, as in `user_col=NAME`
        return f"{option_name} {literal}"
    if getattr(parameter, "is_flag", False) and value is True:
        return option_name
    if value is False and parameter.secondary_opts:
        return parameter.secondary_opts[0]
    values = value if isinstance(value, list | tuple) else [value]
    if value is None or value is False or not values:
        return f"no {option_name}"
    words = [_quote_argument(str(element)) for element in values]
    if parameter.nargs > 1:
        return " ".join([option_name, *words])
    return " ".join(f"{option_name} {word}" for word in words)


def _format_setting(name: str, literal: str | None) -> str:
    if literal is None:
        return f"{name} (--set {name}=VALUE)"
    text = literal
    with suppress(ValueError, SyntaxError, TypeError):
        value = ast.literal_eval(literal)
        text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return f"--set {name}={_quote_argument(text)}"


def _quote_argument(text: str) -> str:
    """Return `text` as one shell word, or as its repr if it has control characters."""
    import shlex

    return shlex.quote(text) if text.isprintable() else repr(text)
