"""Selects the files of one table among those of a directory or an archive, by their names.

A name is a relative POSIX path. A table of several files has a name that ends with `*`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from reflectrec.errors import DataError
from reflectrec.io.sources import RATING_FILENAME_PATTERN, TITLE_FILENAME_PATTERN

SPLIT_PATTERN = r"(?<![a-z])(?:train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|dev|eval)(?![a-z])"
_AUXILIARY_FILE_PATTERN = (
    r"(?i)(^|/)(\.[^./]|__MACOSX/|_SUCCESS|_temporary/|readme|licen[cs]e|thumbs\.db|desktop\.ini)"
    r"|\.(md5|sha\d+|crc)$"
)
_NETFLIX_FILENAME_PATTERN = r"mv_\d+\.txt|combined_data_\d\.txt"
_CATALOG_FILENAME_PATTERN = rf"(.*[-_])?({TITLE_FILENAME_PATTERN}|(users|customers)\..+)"
_SUFFIX_PATTERN = r"(\.(csv|tsv|txt|dat|jsonl?|ndjson|parq(uet)?|pq|gz|bz2|xz|zip))+$"
_PART_PATTERN = r"(?:part|data|chunk|shard|batch)(?:ition)?(?![a-z])|\d|[0-9a-f]{8}"
_DATED_NAME_PATTERN = r"\d{4}-?\d\d-?\d\d[-_.][a-z]{3,}\."  # as in 2024-05-01_orders.parquet
_SHARD_PATTERN = r"(.+?)-(\d+)-of-(\d+)(?!\d)"
_MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_MONTH_PATTERN = (
    r"(?<![a-z])(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?![a-z])"
)
# What differs among the files of a series: a UUID, a hash, a number or a month.
_COUNTER_PATTERN = (
    rf"[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}|[0-9a-f]{{16,}}"
    rf"|\d+(?:-of-\d+)?|{_MONTH_PATTERN}"
)
# The number of a version, a fold, a sample or a copy. Such files overlap, so they are no series.
_VARIANT_PATTERN = (
    r"(?<![a-z])(?:v|version|fold|split|seed|sample|core)[-_]?\d+|\d+(?:[km]|[-_]?core)(?![a-z])"
    r"|\(\d+\)|\d+\.(?:base|test)"
)


def select_table_files(
    names: list[str],
    filename_pattern: str,
    source: str,
    is_parquet: Callable[[str], bool] = lambda _: False,
    other_directories: Sequence[str] = (),
) -> list[str]:
    """Return the `names` of the only table, or of the one that matches `filename_pattern`.

    They are in natural order. A single file or a set of Parquet parts takes precedence over a
    series of numbered files. `other_directories` may hold further parts, so they count as tables.
    """
    if not names:
        raise DataError(f"{source} is a directory or an archive with no table in it. Pass a file.")
    names = sorted(names, key=_get_sort_key)
    has_parts = False
    for get_table_name in lambda name: _get_parts_name(name, is_parquet), _get_series_name:
        tables: dict[str, list[str]] = defaultdict(list)
        for name in names:
            tables[get_table_name(name) or name].append(name)
        if any(table_name.endswith("*") for table_name in tables):
            has_parts = True
            tables |= {directory: [] for directory in other_directories}
        if selected_names := _match_table(tables, filename_pattern):
            _check_parts(selected_names, source)
            return selected_names
    if not has_parts:
        raise DataError(
            f"{source} holds several files ({format_name_list(names)}). Pass only the one to read. "
            "Files are one table only if their names differ in nothing but a number or a date."
        )
    raise DataError(
        f"{source} holds several tables ({format_name_list(list(tables))}). Pass one file, or a "
        "directory with the parts of only one table."
    )


def is_auxiliary_file(name: str) -> bool:
    """Return whether `name` is a hidden file, a README or the like."""
    return re.search(_AUXILIARY_FILE_PATTERN, name) is not None


def is_partition_directory(name: str) -> bool:
    """Return whether `name` is that of a Hive partition, or a date or a part of one."""
    pattern = rf"(?:year|month|week|day|hour)?(?:[-_. ]|[qw]?\d|{_MONTH_PATTERN})+"
    return "=" in name or re.fullmatch(pattern, name.lower()) is not None


def match_file_names(names: list[str], filename_pattern: str) -> list[str]:
    """Return the only one of `names`, or the only one that matches `filename_pattern`, or none."""
    patterns = filename_pattern, f".*[-_]({filename_pattern})"
    candidates = names, *(filter_names(names, pattern) for pattern in patterns)
    return next((matches for matches in candidates if len(matches) == 1), [])


def filter_names(names: list[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, PurePosixPath(name).name.lower())]


def format_name_list(names: list[str], max_count: int = 8) -> str:
    return ", ".join(names[:max_count]) + ", ..." * (len(names) > max_count)


def _match_table(tables: dict[str, list[str]], filename_pattern: str) -> list[str]:
    # `ratings/*` and `ratings-*` are matched like `ratings.parquet`.
    aliases = [re.sub(r"[-/]\*?$", ".parquet", table_name) for table_name in tables]
    if matches := match_file_names(aliases, filename_pattern):
        return list(tables.values())[aliases.index(matches[0])]
    if filename_pattern != RATING_FILENAME_PATTERN:
        return []
    catalogs = set(filter_names(aliases, _CATALOG_FILENAME_PATTERN))
    candidates = [
        table_name
        for table_name, alias in zip(tables, aliases, strict=True)
        if alias not in catalogs
    ]
    series = [table_name for table_name in candidates if table_name.endswith("*")]
    if len(candidates) > 1:  # the Netflix Prize also has probe and qualifying files
        series = [name for name in series if filter_names(tables[name], _NETFLIX_FILENAME_PATTERN)]
    return tables[series[0]] if len(series) == 1 else []


def _get_parts_name(name: str, is_parquet: Callable[[str], bool]) -> str | None:
    """Return the table name of a Parquet part. Writers end such file names with random text."""
    path = PurePosixPath(name)
    file_name, prefix = path.name.lower(), _get_directory_prefix(path)
    shard, is_part = re.match(_SHARD_PATTERN, file_name), re.match(_PART_PATTERN, file_name)
    is_candidate = shard or is_part or "=" in str(path.parent)
    if not is_candidate or re.match(_DATED_NAME_PATTERN, file_name) or not is_parquet(name):
        return None
    if shard and not re.fullmatch(_PART_PATTERN, shard[1]):
        return f"{prefix}{shard[1]}-*"
    if split := re.search(SPLIT_PATTERN, file_name):
        return f"{prefix}{split[0]}-*"
    if not is_part:  # `day=1/ratings_0.parquet` beside `day=1/items_0.parquet`
        return f"{prefix}{re.split(r'[-_.]?[0-9a-f]{8}|[-_.]?\d|\.', file_name)[0]}-*"
    return f"{prefix}*"


def _get_series_name(name: str) -> str | None:
    """Return the table name that the files with the same words and other counters share."""
    path = PurePosixPath(name)
    stem, prefix = re.sub(_SUFFIX_PATTERN, "", path.name.lower()), _get_directory_prefix(path)
    stem = re.sub(r"^part-(?:[mr]-)?\d{5}.*", "0", stem)  # Spark's and Hadoop's parts
    template = re.sub(f"({_VARIANT_PATTERN})|{_COUNTER_PATTERN}", lambda m: m[1] or " ", stem)
    is_partitioned = any(map(is_partition_directory, path.parent.parts))
    if name.endswith("/") or (template == stem and not is_partitioned):
        return None
    return prefix + "".join(f"{word}-" for word in re.findall(r"[^\W_]+", template)) + "*"


def _get_directory_prefix(path: PurePosixPath) -> str:
    return "".join(f"{part}/" for part in path.parent.parts if not is_partition_directory(part))


def _get_sort_key(name: str) -> list[tuple[list[str | int], str]]:
    """Return the key of natural order, in which `part.2` precedes `part.10`, and `jan` `feb`."""

    def split_numbers(component: str) -> list[str | int]:
        text = re.sub(
            _MONTH_PATTERN, lambda month: f"-{_MONTHS.index(month[0][:3])}-", component.lower()
        )
        tokens = re.split(r"([0-9]+)", text)
        return [int(token) if index % 2 else token for index, token in enumerate(tokens)]

    return [(split_numbers(component), component) for component in name.split("/")]


def _check_parts(names: list[str], source: str) -> None:
    """Raise a `DataError` for two copies of a part, or an incomplete set of `-of-` shards."""
    names_by_stem: dict[str, str] = {}
    shards: dict[PurePosixPath, list[re.Match[str]]] = defaultdict(list)
    for name in names:
        if (
            first_name := names_by_stem.setdefault(re.sub(_SUFFIX_PATTERN, "", name), name)
        ) != name:
            raise DataError(
                f"{source} has both {first_name} and {name}, which may hold the same rows. Remove "
                "one of them."
            )
        if shard := re.match(_SHARD_PATTERN, PurePosixPath(name).name):
            shards[PurePosixPath(name).parent].append(shard)
    for matches in shards.values():
        for shard in matches:
            if int(shard[3]) != len(matches):
                raise DataError(
                    f"{source} has {len(matches)} of the parts, but {shard.string} is one of "
                    f"{int(shard[3])}. Add the missing parts or remove the stale ones."
                )
