"""What the rest of the package needs to know about one kind of input."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pyindex.arrays import Named
from pyindex.errors import InputError
from pyindex.inputs.samples import Prepared, path_of


@dataclass(frozen=True)
class Reader:
    convert: Callable[[Any], Named]
    """Turns an item into its prepared input, or raises an InputError that gives the cause."""

    claims: Callable[[Path], bool]
    """Whether a file found in a corpus is meant as a sample, damaged or not."""

    noise: Callable[[Named, np.random.Generator], Named]
    """A prepared input of pure noise, in the shape of a real one."""

    def prepare(self, item: Any) -> Named:
        return item.arrays if isinstance(item, Prepared) else self.convert(item)

    def read(self, item: Any, name: str) -> Named:
        """Prepare an item. Errors start with its path, or with `name` if it has none."""
        with blaming(item, name):
            return self.prepare(item)


@contextmanager
def blaming(item: Any, name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path_of(item) or name}: {error}") from None
    except OSError as error:
        culprit = error.filename or path_of(item) or name
        raise InputError(f"{culprit}: cannot be read ({error.strerror or error}).") from None
