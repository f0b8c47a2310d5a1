"""The default members of the ranking ensemble, chosen from the data's statistics."""

from reflectrec.data.statistics import DatasetStatistics
from reflectrec.execution import memory
from reflectrec.models.linear import ease

# The sizes up to which EASE is fast enough to be a member.
_MAX_EASE_ENTRIES = 1.3e8
_MAX_EASE_DUAL_USERS = 3000


def choose_ranking_members(statistics: DatasetStatistics) -> list[str]:
    gram_size = ease.get_gram_size(statistics)
    uses_ease = (
        gram_size * statistics.n_items <= _MAX_EASE_ENTRIES
        and (gram_size == statistics.n_items or gram_size <= _MAX_EASE_DUAL_USERS)
        and ease.estimate_memory_bytes(statistics) < memory.get_total_bytes() / 2
    )
    linear_members = ["slim"] * statistics.is_long_tailed + ["ease"] * uses_ease
    return [*(linear_members or ["graph-filter"]), "cranet", "als"]
