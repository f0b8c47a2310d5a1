"""Write settings.md from the built-in models' configs. A test checks that the page is current."""

import re
from pathlib import Path
from typing import Literal, get_args, get_origin

from reflectrec.models.registry import BUILTIN_MODELS, get_model_class

HEADER = """# Settings

Pass a setting with `--set KEY=VALUE`, in a `--config` file, or as in `rr.CRANet(hidden=500)`. A
default of *computed* depends on the data; `reflectrec info` shows the result. A setting that
both of a model's heads use changes both. This page lists the built-in models; a
[plugin](plugins.md) documents its own. `python docs/make_settings.py` writes this page.
"""


def list_choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for argument in get_args(annotation) for choice in list_choices(argument)]


def format_value(value):
    if isinstance(value, tuple):
        value = ",".join(value)
    return "*computed*" if value is None else f"`{str(value).lower()}`"


def format_row(key, field):
    description = re.sub(r"\s+", " ", field.description)
    if choices := list_choices(field.annotation):
        description += f" Values: {', '.join(map(format_value, choices))}."
    return f"| `{key}` | {format_value(field.default)} | {description} |"


def render_page():
    lines, first_model_by_row = [HEADER], {}
    for name in BUILTIN_MODELS:
        model_class, rows, shared_keys_by_model = get_model_class(name), [], {}
        for key, field in model_class.model_fields.items():
            row = format_row(key, field)
            if (first_name := first_model_by_row.setdefault(row, name)) == name:
                rows.append(row)
            else:
                shared_keys_by_model.setdefault(first_name, []).append(f"`{key}`")
        summary = model_class.__doc__.splitlines()[0]
        lines += [f"## {name}", "", f"`rr.{model_class.__name__}`. {summary}", ""]
        for first_name, keys in shared_keys_by_model.items():
            lines += [f"As in [{first_name}](#{first_name}): {', '.join(keys)}.", ""]
        if rows:
            lines += ["| Setting | Default | Meaning |", "|---|---|---|", *rows, ""]
        for preset, values in model_class.presets.items():
            pairs = ", ".join(f"`{key}={str(value).lower()}`" for key, value in values.items())
            lines += [f"`--preset {preset}` sets {pairs}.", ""]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(render_page(), encoding="utf-8")
