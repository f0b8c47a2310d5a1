"""Formats the summary of a data set and the description of a model as lines of text."""

from typing import Any

from reflectrec.cli.option_names import translate_result
from reflectrec.cli.terminal import align_columns


def format_data_summary(summary: dict[str, Any]) -> list[str]:
    """Format `summary`, a `Dataset.summary`."""
    summary = translate_result(summary)
    file_format = summary.get("format")
    columns = [
        f"{role}: {column['name']} ({column['why']})" for role, column in summary["columns"].items()
    ]
    ratings = "none: every row is an interaction"
    if summary["scale"] and summary["rating_mean"] is not None:
        ratings = f"{_format_scale(summary['scale'])}, mean {summary['rating_mean']:.4g}"
        ratings += f"; {summary['unrated']:,} rows have none" if summary["unrated"] else ""
    dropped = [f"{row_count:,} {reason}" for reason, row_count in summary["dropped"].items()]
    rows = [
        ("Read", summary["source"] + (f" ({file_format})" if file_format else "")),
        *_label_first_row("Columns", columns),
        ("Rows", _format_counts(summary)),
        *_build_event_rows(summary),
        ("Ratings", ratings),
        *_label_first_row("Dropped", dropped),
        *_label_first_row("Bad rows", summary["bad_rows"]),
        *_label_first_row("Notes", summary["notes"]),
    ]
    return align_columns(rows)


def format_model_info(info: dict[str, Any]) -> list[str]:
    """Format `info`, a `Recommender.info()`, except for its heads."""
    rows = [
        ("Model", f"{info['model']}, seed {info['seed']}"),
        *_build_plugin_rows(info),
        ("Settings", _format_settings(info["settings"]) or "none"),
        ("Rows", _format_counts(info) + (", with titles" if info["titles"] else "")),
        *_build_event_rows(info),
        ("Ratings", _format_scale(info["scale"]) if info["scale"] else "none"),
    ]
    if changes := info.get("changes"):
        rows.append(("Changes", f"{format_changes(changes)}; the scores are those of training"))
    rows += [("Format", f"version {info['format_version']}"), ("Checksum", info["checksum"])]
    return align_columns(rows)


def format_training_summary(info: dict[str, Any]) -> list[str]:
    """Format the heads of `info`, a `Recommender.info()`, and its plugins if it has any."""
    plugin_lines = align_columns(_build_plugin_rows(info))
    return format_heads(info) + (["", *plugin_lines] if plugin_lines else [])


def format_heads(info: dict[str, Any], include_settings: bool = False) -> list[str]:
    """Format each head's validation score, with those of its members and its baseline."""
    lines = []
    for name, head in translate_result(info["heads"]).items():
        legend = "lower is better"
        if name == "ranking":
            legend = f"higher is better; a like is {_format_liked_from(info['liked_from'])}"
        lines += ["", f"{name.capitalize()} head, validation {head['metric'].upper()} ({legend})"]
        lines += align_columns(_build_score_rows(info["model"], head), "  ")
        if head["score"] is None:
            lines.append("  There were too few rows to hold any out for validation.")
        if "strengths" in head:
            lines.append(f"  Strengths: {_format_settings(head['strengths'])}")
        if include_settings:
            lines += [
                f"  Chosen for {report['name']}: {_format_settings(report['settings'])}"
                for report in [{"name": info["model"], **head}, *head["members"]]
                if report["settings"]
            ]
    return lines


def format_changes(changes: dict[str, int]) -> str:
    """Format the counts of `update` and `forget`, as in "new users 3, corrected rows 1"."""
    counts = [f"{name.replace('_', ' ')} {count:,}" for name, count in changes.items() if count]
    return ", ".join(counts) or "nothing changed"


def _build_event_rows(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the counts of events, of each type and of sessions, unless they repeat `rows`."""
    if summary["events"] == summary["rows"] and not (summary["event_types"] or summary["sessions"]):
        return []
    total = f"{summary['events']:,}"
    if summary["sessions"]:
        total += f", including those of {summary['sessions']:,} anonymous sessions"
    return _label_first_row("Events", [total, *map(_format_event_type, summary["event_types"])])


def _format_event_type(row: dict[str, Any]) -> str:
    name = row["name"] or "rows"
    if "quantity" in row:
        return f"{row['count']:,} {name} with a {row['quantity']} quantity: {row['meaning']}"
    return f"{row['count']:,} {name}: {row['meaning']}, weight {row['weight']:g}"


def _build_plugin_rows(info: dict[str, Any]) -> list[tuple[str, str]]:
    plugins = [f"{name} (package {package})" for name, package in info.get("plugins", {}).items()]
    return _label_first_row("Plugins", plugins)


def _build_score_rows(model_name: str, head: dict[str, Any]) -> list[tuple[str, str, str]]:
    rows = [(model_name, _format_score(head["score"]), "")]
    for member in head["members"]:
        status = f"weight {member['weight']:.2f}" if member["weight"] else "dropped"
        if reason := member["settings"].get("left_out"):
            status = f"left out: {reason}"
        rows.append((f"  {member['name']}", _format_score(member["score"]), status))
    if (baseline := head["baseline"])["name"] != model_name:
        rows.append((baseline["name"], _format_score(baseline["score"]), "baseline"))
    return rows


def _label_first_row(label: str, values: list[str]) -> list[tuple[str, str]]:
    return [("" if index else label, value) for index, value in enumerate(values)]


def _format_counts(counts: dict[str, Any]) -> str:
    return "{rows:,} ({users:,} users × {items:,} items)".format_map(counts)


def _format_scale(scale: list[float]) -> str:
    return "{:g} to {:g}".format(*scale)


def _format_liked_from(liked_from: Any) -> str:
    return "any interaction" if liked_from == "any" else f"a rating of {liked_from:g} or more"


def _format_score(score: float | None) -> str:
    return "-" if score is None else f"{score:.4f}"


def _format_settings(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={_format_setting_value(value)}" for key, value in settings.items())


def _format_setting_value(value: Any) -> str:
    if isinstance(value, dict):
        return f"({_format_settings(value)})"
    if isinstance(value, list):
        return ",".join(map(_format_setting_value, value))
    if isinstance(value, float):
        return f"{value:.4g}"
    return "auto" if value is None else str(value)
