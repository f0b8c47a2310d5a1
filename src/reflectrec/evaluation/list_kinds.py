"""The lists that are scored in a log with repeats. A value is the suffix of its metrics' names."""

from enum import StrEnum


class ListKind(StrEnum):
    NEW = ""  # the default list, against the items that are new to the user
    REPEAT = "_repeat"  # only the user's own items, against those that they had again
    ALL = "_all"  # the list of `include_seen`, against both
