"""The names of a model's two heads. Queries import this module without importing Pydantic."""

from typing import Literal

Head = Literal["rating", "ranking"]
