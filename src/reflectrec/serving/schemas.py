"""The schemas of requests and responses, and the limits on request size."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from reflectrec.data.ids import MAX_ID_BYTES

MAX_BODY_BYTES = 1_000_000
MAX_LIST_LENGTH = 1000
MAX_EXPLANATION_LENGTH = 100
MAX_BATCH_USERS = 1000
MAX_ENTRIES = 10_000  # of a history, a filter or a list of pairs
MAX_BATCH_ITEMS = 100_000  # users × k
MAX_HISTORY_COPIES = 100_000  # distinct users of the pairs × entries of the history

Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_BYTES)] | int | float
Ids = Annotated[list[Id], Field(max_length=MAX_ENTRIES)]
ListLength = Annotated[int, Field(ge=1, le=MAX_LIST_LENGTH)]
Source = Literal["model", "history", "fallback"]


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class HistoryEntry(Query):
    item: Id
    rating: float | None = None


History = Annotated[list[HistoryEntry], Field(max_length=MAX_ENTRIES)]


class HistoryQuery(Query):
    history: History | None = Field(None, description="Adds to a known user's stored history.")
    replace_history: bool = Field(False, description="Use `history` instead of the stored one.")


class ListQuery(Query):
    k: ListLength = 10
    allow: Ids | None = Field(None, description="List only these items.")
    exclude: Ids | None = Field(None, description="Never list these items.")


class RecommendQuery(ListQuery, HistoryQuery):
    user: Id | None = None
    include_seen: bool = False

    @model_validator(mode="after")
    def _check_user_or_history(self) -> Self:
        if self.user is None and self.history is None:
            raise ValueError("`user` or `history` is required")
        return self


class BatchQuery(ListQuery):
    users: list[Id] = Field(max_length=MAX_BATCH_USERS)
    include_seen: bool = False

    @model_validator(mode="after")
    def _check_batch_size(self) -> Self:
        if (item_count := len(self.users) * self.k) > MAX_BATCH_ITEMS:
            raise ValueError(f"`users` × `k` is {item_count:,}; the limit is {MAX_BATCH_ITEMS:,}")
        return self


class Pair(Query):
    user: Id
    item: Id
    time: int | None = Field(None, ge=-(10**10), le=10**10, description="Epoch seconds.")


class PredictQuery(HistoryQuery):
    pairs: list[Pair] = Field(max_length=MAX_ENTRIES)
    interval: float | None = Field(None, gt=0, lt=1, description="Adds low and high.")

    @model_validator(mode="after")
    def _check_history_size(self) -> Self:
        copy_count = 0 if self.replace_history else len({pair.user for pair in self.pairs})
        if (entry_count := copy_count * len(self.history or ())) > MAX_HISTORY_COPIES:
            raise ValueError(
                f"distinct users of `pairs` × `history` is {entry_count:,}; "
                f"the limit is {MAX_HISTORY_COPIES:,}"
            )
        return self


class SimilarQuery(ListQuery):
    item: Id | None = None
    user: Id | None = None


class ExplainQuery(HistoryQuery):
    item: Id
    user: Id | None = None
    k: int = Field(10, ge=1, le=MAX_EXPLANATION_LENGTH)
    head: Literal["rating", "ranking"] | None = None


class ResponseModel(BaseModel):
    checksum: str = Field(description="The checksum of the model file that was used.")


class Item(BaseModel):
    item: str
    title: str | None = None


class ScoredItem(Item):
    rank: int
    score: float


class ScoredUser(BaseModel):
    rank: int
    user: str
    score: float


class ExplanationEntry(ScoredItem):
    rating: float | None
    effect: float = Field(description="The decrease in the score without this entry.")


class Prediction(Item):
    user: str
    prediction: float
    source: Source
    low: float | None = None
    high: float | None = None


class ListResult(BaseModel):
    source: Source | None = Field(description="Null if the list is empty.")


class HistoryResponse(ResponseModel):
    unknown_items: list[str] = Field([], description="Items of `history` that the model lacks.")


class UserList(ListResult):
    user: str
    items: list[ScoredItem]


class RecommendResponse(HistoryResponse, ListResult):
    items: list[ScoredItem]


class BatchResponse(ResponseModel):
    lists: list[UserList]


class PredictResponse(HistoryResponse):
    predictions: list[Prediction]


class SimilarResponse(ResponseModel, ListResult):
    items: list[ScoredItem] = []
    users: list[ScoredUser] = []


class ExplainResponse(HistoryResponse, ListResult):
    items: list[ExplanationEntry]


class SearchResponse(ResponseModel):
    items: list[Item]


class HealthResponse(ResponseModel):
    status: Literal["ok"]
    stale: bool = Field(description="The file has changed, and could not be loaded.")


class ErrorResponse(BaseModel):
    detail: str
