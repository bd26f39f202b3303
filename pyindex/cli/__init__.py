"""The `pyindex` command. Each subcommand parses, calls the public API, and shows the result."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence

import click

from pyindex import BusyError, PyIndexError
from pyindex.cli import ask, catalogue, edit, evaluate, maintain, make, serve  # noqa: F401
from pyindex.cli.common import cli
from pyindex.terminal import printable


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, which defaults to `sys.argv`, and return its exit status."""
    logging.basicConfig(format="pyindex: %(message)s")
    atexit.register(gc.freeze)  # A last collection would take a fifth of a query's time.
    try:
        return int(cli.main(arguments, "pyindex", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        return _fail(f"{error.format_message()} See --help.", error.exit_code)
    except click.Abort:
        return _fail("stopped.", 130)
    except PyIndexError as error:
        return _fail(str(error), 4 if isinstance(error, BusyError) else 1)
    except OSError as error:
        return _fail(f"{error.filename or 'output'}: {error.strerror or error}.", 1)


def _fail(message: str, status: int) -> int:
    print(f"pyindex: {printable(message)}", file=sys.stderr)
    return status
