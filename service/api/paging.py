"""What the list routes have in common."""

from typing import Annotated, Generic, TypeVar

from fastapi import Query
from pydantic import BaseModel, Field

Item = TypeVar("Item")

DEFAULT_LIMIT = 50
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items to answer with")]
Cursor = Annotated[str | None, Query(description="`next` of the page before, under the same filters")]


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="The `cursor` of the following page, or null on the last")
