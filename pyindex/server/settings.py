"""What a server is started with. Worker processes get it through their environment."""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import Self

import pyindex

_VARIABLE = "PYINDEX_SERVER_SETTINGS"


@dataclass(frozen=True)
class Settings:
    database: str = field(repr=False)
    """A SQLite file or a PostgreSQL URL."""
    token: str = field(repr=False)
    """Allows everything."""
    read_token: str | None = field(default=None, repr=False)
    """Allows queries and listings, and no changes."""
    largest_upload: int = 64 << 20
    """In bytes."""
    patience: float = 5
    """The seconds that a request's headers may take, and that its body may pause for."""

    def __post_init__(self) -> None:
        for token in filter(None, [self.token or " ", self.read_token]):
            if not all("!" <= character <= "~" for character in token):
                raise pyindex.InputError("token: expected ASCII letters, digits or signs.")
        if self.token == self.read_token:
            raise pyindex.InputError("token: the read-only one must differ from the other.")

    def open(self) -> pyindex.Index:
        return pyindex.open(self.database, defer_upkeep=True)

    def export(self) -> None:
        os.environ[_VARIABLE] = json.dumps(asdict(self))

    @classmethod
    def exported(cls) -> Self:
        return cls(**json.loads(os.environ[_VARIABLE]))
