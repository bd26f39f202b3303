"""These commands create an index, and fit or configure its model."""

import shlex
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager
from typing import Any

import click

import pyindex
from pyindex.cli import common, show
from pyindex.cli.common import command
from pyindex.results import POOR_ACCURACY

_NETWORK = "hf:facebook/dinov2-small"


def _list_option(name: str, metavar: str, help_: str) -> common.Decorator:
    def split(_context: click.Context, _parameter: click.Parameter, text: str | None) -> Any:
        return text and [part.strip() for part in text.split(",")]

    return click.option(name, metavar=metavar, callback=split, help=help_)


_settings = common.together(
    click.option("--features", help="auto, presets joined by +, or a pretrained network."),
    click.option("--mirror/--no-mirror", default=None, help="Count mirror images as the same."),
    click.option("--rotate/--no-rotate", default=None, help="Count quarter turns as the same."),
    click.option("--colour/--no-colour", default=None, help="Use colour."),
    click.option("--keep", type=float, help="Lie-LPP's size, as a share of the matrices'."),
    click.option("--shrinkage", type=float, help="The subspace's ridge; inf for no subspace."),
    click.option("--dimension", type=int, help="The subspace's dimension."),
    click.option("--scoring", help="Score identities by their mean or their nearest sample."),
    click.option("--height", type=int, help="The tree has up to 2^HEIGHT cells for local models."),
)
_auto_refit = click.option(
    "--auto-refit/--no-auto-refit", default=None, help="Refit as the gallery grows (the default)."
)
_scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Read and describe on this Dask cluster."
)
new_index = common.together(
    click.option("--kind", help="image (the default), image-set, sequence, spd or vector."),
    _list_option(
        "--columns", "A,B,...", "The channels of a CSV sequence, by name or by position from 1."
    ),
    _settings,
    click.option("--weights", help="The folder of dlib's weights, for --features face."),
    _list_option("--input-size", "H[,W]", "A network's input, in pixels."),
    _list_option("--input-range", "LOW,HIGH", "An ONNX file's values for black and white."),
    _list_option("--input-mean", "R,G,B", "What is then subtracted."),
    _list_option("--input-std", "R,G,B", "What the result is divided by."),
    click.option("--input-order", help="An ONNX file's channels: rgb (the default) or bgr."),
    _list_option("--outputs", "A,B,...", "An ONNX file's embedding, tokens or feature maps."),
    click.option("--precision", help="Of an hf: network: int8 (the default) or float32."),
    common.rate,
    _auto_refit,
    common.overwrite,
)


@command("build faces/ faces.db")
@click.argument("source")
@common.only_database
@common.reading
@new_index
@_scheduler
def build(source: str, database: str, scheduler: str | None, as_json: bool, **options: Any) -> None:
    """Index a folder or a CSV manifest.

    A folder has a subfolder per identity. Settings left out are chosen on held-out samples.
    """
    with _cluster(scheduler) as executor, common.progress_bar() as progress:
        index = pyindex.build(
            source, database, progress=progress, executor=executor, **common.given(options)
        )
    with index:
        info, built = index.info(), index.built or pyindex.Changes()
    report = vars(info) | {"skipped": built.skipped, "ignored": built.ignored}
    advice = _advice(info, source, database, options)
    show.result(as_json, report, *show.changes(built, False), *show.info(info, False), *advice)


def _advice(info: pyindex.Info, source: str, database: str, options: dict[str, Any]) -> list[str]:
    """The command that builds with a network, if pixels alone did poorly."""
    accuracy = info.model.accuracy if info.model else None
    if (
        accuracy is None
        or accuracy >= POOR_ACCURACY
        or (info.kind, info.features) != ("image", "auto")
    ):
        return []
    # A connection string may hold a password, so it is left to the variable.
    words = ["pyindex", "build", source, "-" if "://" in database or "=" in database else database]
    words += ["--features", _NETWORK, "--overwrite"]
    words += ["--pattern", options["pattern"]] if options["pattern"] else []
    words += ["--skip-bad"] if options["skip_bad"] else []
    return [
        "Photos often do far better with a pretrained network (the extra `hf`):",
        f"  {shlex.join(words)}",
    ]


@command("create people.db")
@common.only_database
@new_index
def create(database: str, as_json: bool, **options: Any) -> None:
    """Make an empty index."""
    with pyindex.create(database, **common.given(options)) as index:
        _show_info(index, as_json)


@command("refit faces.db --features object+texture")
@common.only_database
@_settings
@click.option("--auto", multiple=True, metavar="SETTING", help="Choose this automatically again.")
@click.option("--dry-run", is_flag=True, help="Show its held-out figures, and change nothing.")
@_scheduler
def refit(
    database: str, auto: tuple[str, ...], scheduler: str | None, as_json: bool, **options: Any
) -> None:
    """Fit a new model, while others read and write."""
    with pyindex.open(database) as index:
        with _cluster(scheduler) as executor, common.progress_bar() as progress:
            automatic: dict[str, Any] = dict.fromkeys(auto)
            given = automatic | common.given(options)
            preview = index.refit(progress=progress, executor=executor, **given)
        if preview:
            show.result(as_json, preview, *show.preview(preview))
        else:
            _show_info(index, as_json)


@command("configure faces.db --false-accept-rate 0.001")
@common.only_database
@common.rate
@_auto_refit
def configure(database: str, as_json: bool, **options: Any) -> None:
    """Change an index's defaults."""
    with pyindex.open(database) as index:
        index.configure(**options)
        _show_info(index, as_json)


@command("calibrate faces.db visitors/*.jpg")
@common.database
@click.argument("strangers", nargs=-1)
@click.option("--forget", is_flag=True, help="Delete the strangers given before.")
def calibrate(database: str, strangers: tuple[str, ...], forget: bool, as_json: bool) -> None:
    """Set the thresholds from samples of subjects who are not enrolled."""
    if bool(strangers) == forget:
        raise click.UsageError("Give either the strangers' files or --forget.")
    with pyindex.open(database) as index:
        index.calibrate(common.unstacked(index, strangers))
        _show_info(index, as_json)


def _show_info(index: pyindex.Index, as_json: bool) -> None:
    info = index.info()
    show.result(as_json, info, *show.info(info, False))


@contextmanager
def _cluster(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    try:
        import distributed
    except ImportError:
        raise pyindex.MissingExtraError.of("--scheduler", "dask") from None
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise pyindex.InputError(f"scheduler {address}: cannot be reached ({error}).") from None
    with client:
        try:
            yield client.get_executor(pure=False)
        except (CancelledError, distributed.KilledWorker) as error:
            raise pyindex.PyIndexError(
                f"scheduler {address}: it lost a task ({error!r})."
            ) from None
