"""Rejects conflicting values of a single-valued option, of which the parser would keep the last."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperOption


class SingleValueCommand(TyperCommand):
    """A command that exits with status 2 if a single-valued option has two different values.

    Values are compared as typed. Flags and repeatable options are not checked.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # The parser consumes its list. It runs first so that --help takes precedence.
        remaining_arguments = super().parse_args(ctx, list(args))
        for option, values in self._collect_values(ctx, args):
            if len(distinct_values := list(dict.fromkeys(values))) > 1:
                ctx.fail(_format_conflict(option, distinct_values))
        return remaining_arguments

    def _collect_values(
        self, context: Any, arguments: list[str]
    ) -> list[tuple[TyperOption, list[Any]]]:
        """Return each single-valued option with all its values, by parsing it as repeatable."""
        command = copy(self)
        command.params = [copy(parameter) for parameter in self.params]
        options = [
            parameter
            for parameter in command.params
            if isinstance(parameter, TyperOption)
            and not (parameter.multiple or parameter.is_flag or parameter.count)
        ]
        for option in options:
            option.multiple = True
        values_by_name = command.make_parser(context).parse_args(list(arguments))[0]
        return [(option, values_by_name.get(option.name or "", [])) for option in options]


def _format_conflict(option: TyperOption, values: list[Any]) -> str:
    texts = [repr(" ".join(value) if isinstance(value, tuple) else value) for value in values]
    # An option with an environment variable, such as --api-key, can hold a secret.
    value_list = "" if option.envvar else f" ({', '.join(texts)})"
    return (
        f"{' / '.join(option.opts)} is not repeatable, but was given {len(values)} different "
        f"values{value_list}. Give it once."
    )
