"""These are the errors that pyindex raises. A message names the input, the cause and the remedy."""


class PyIndexError(Exception):
    """The base class of every error that pyindex raises for bad input or state."""


class InputError(PyIndexError, ValueError):
    """A file, array or argument cannot be used. This is also a `ValueError`."""


class NotFoundError(PyIndexError, LookupError):
    """The index has no such sample or identity. This is also a `LookupError`."""


class ConflictError(PyIndexError):
    """The change clashes with something that exists, such as a key, a name or an index."""


class StorageError(PyIndexError):
    """The database cannot be opened, read or written, or its contents are damaged."""


class BusyError(StorageError):
    """Another process is using the database, and the call can be repeated later.

    It is raised when a writer has waited 30 seconds for the write lock, when another process is
    building the same index, or when a read-only file changes during a read.
    """


class MissingExtraError(PyIndexError, ImportError):
    """A feature needs an optional dependency that is not installed."""

    @classmethod
    def of(cls, feature: str, extra: str) -> "MissingExtraError":
        """Make the error for a feature whose dependency is missing.

        Parameters
        ----------
        feature : str
            What the user asked for, such as "HEIC".
        extra : str
            The package extra that provides it, such as "heic".

        Returns
        -------
        MissingExtraError
            An error whose message gives the command that installs the extra.
        """
        return cls(f'{feature} needs an extra. In a clone of pyindex: pip install ".[{extra}]"')


class NetworkError(PyIndexError):
    """A pretrained network cannot be loaded, or is not the one that the index was built with."""


def first_line(error: BaseException) -> str:
    """The first line of another library's message, to quote as the cause in one of ours."""
    return str(error).strip().partition("\n")[0]
