"""Every error that we raise. A message names the input, the cause and the way out."""


class PyIndexError(Exception):
    """The base of every error raised for bad input or state."""


class InputError(PyIndexError, ValueError):
    """A file, array or argument cannot be used."""


class NotFoundError(PyIndexError, LookupError):
    """The index has no such sample or identity."""


class ConflictError(PyIndexError):
    """The change would overwrite or clash with something that exists."""


class StorageError(PyIndexError):
    """The database cannot be opened, read or written."""


class BusyError(StorageError):
    """Another writer held the database for longer than we wait."""


class MissingExtraError(PyIndexError, ImportError):
    """A feature needs an optional dependency that is not installed."""

    @classmethod
    def of(cls, feature: str, extra: str) -> "MissingExtraError":
        return cls(f'{feature} needs an extra. In a clone of pyindex: pip install ".[{extra}]"')


class NetworkError(PyIndexError):
    """A pretrained network cannot be loaded, or is not the one that the index was built with."""
