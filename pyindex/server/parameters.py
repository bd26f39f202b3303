"""The parameters that several routes share, and the JSON that they answer with."""

import json
from typing import Annotated, Any, Literal

from fastapi import Depends, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

import pyindex
from pyindex import tables


async def _index(request: Request) -> pyindex.Index:
    index: pyindex.Index = request.app.state.index
    return index


Index = Annotated[pyindex.Index, Depends(_index)]
Offset = Annotated[int, Query(ge=0, lt=2**40)]
Limit = Annotated[int, Query(ge=0, le=1000)]
WHERE = 'A JSON object of metadata to match. A value such as {"low": 1, "high": 5} is a range.'


class Asking(BaseModel):
    """The options of a query. An unknown one is refused, so that a typo lifts no filter."""

    model_config = ConfigDict(extra="forbid")

    k: int = Field(5, ge=1, le=1000)
    false_accept_rate: float | None = None
    where: str | None = Field(None, description=WHERE)
    among: list[str] | None = None
    excluding: list[str] | None = None
    face: Literal["largest"] | None = None
    format: str | None = None
    name: str = Field("upload", description="Echoed as `query`. It is never read as a path.")

    def options(self) -> pyindex.QueryOptions:
        return pyindex.QueryOptions(
            false_accept_rate=self.false_accept_rate,
            where=conditions(self.where),
            among=self.among,
            excluding=self.excluding,
            face=self.face,
        )


def json_object(text: str | None, name: str) -> dict[str, Any] | None:
    try:
        value = None if text is None else json.loads(text)
    except (ValueError, RecursionError):
        value = text
    if value is not None and not isinstance(value, dict):
        raise pyindex.InputError(f"{name}: expected a JSON object.")
    return value


def conditions(text: str | None) -> dict[str, Any] | None:
    where = json_object(text, "where")
    return where and {
        name: pyindex.Range(**value)
        if isinstance(value, dict) and value and value.keys() <= {"low", "high"}
        else value
        for name, value in where.items()
    }


def as_json(value: Any, status: int = 200) -> Response:
    """The same JSON as the command line's."""
    return Response(tables.to_json(value), status, media_type="application/json")
