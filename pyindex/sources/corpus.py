"""These functions list a corpus, which is a folder or a manifest, as samples."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pyindex.errors import InputError
from pyindex.readers.reader import ErrorContext, Reader
from pyindex.readers.samples import Sample
from pyindex.sources.manifest import read_manifest

# A sign alone does not mark a system's folder, since `#7` and `@ada` are identities. Nor does a
# word alone, since `trash` may be a class.
_SYSTEM_NAME = re.compile(
    r"""
    [#@$~_]+ (recently.)? (recycle[dr]? | trash(es|can|box)? | snapshots?) (.?bin)? ([-_.]\d+)* _*
    | @ (eaDir | tmp | sharebin | sharesnap | Transcode | __\w+ | GMT-[-.\d]+)  # File servers.
    | @Syno (Resource | EAStream | Drive | logyDrive\w* | Finder-.+)
    | \$ (Extend | RmMetadata | SysReset | WinREAgent | Windows\.~\w+)  # Windows.
    | System\ Volume\ Information | (?-i: RECYCLE[DR]) | FOUND\.\d{3}
    | __MACOSX | Network\ Trash\ Folder | Temporary\ Items | Backups\.backupdb  # macOS.
    | TheVolumeSettingsFolder | .+\.lrdata  # The last holds Lightroom's previews.
    | lost\+found | LOST\.DIR | __pycache__
    """,
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class Corpus:
    """The samples that a folder or manifest lists, and the paths that were passed over."""

    location: str
    samples: list[Sample] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    """Files that are not samples of this kind, such as a README."""
    problems: dict[str, str] = field(default_factory=dict)
    """The error for each path that could not be listed, by the key that it would have had."""


def list_corpus(source: str | os.PathLike[str], reader: Reader, pattern: str | None) -> Corpus:
    """List the samples of a manifest or a folder.

    A folder has a subfolder for each identity, unless `pattern` takes identities from file names.
    """
    root = Path(source)
    with ErrorContext(root, "source"):
        corpus = Corpus(str(root.resolve()))
        if root.is_dir():
            _list_folder(root, reader, _compiled(pattern), corpus)
        elif root.is_file() and root.suffix.lower() not in (".csv", ".tsv") and reader.claims(root):
            raise InputError("it is one sample, not a folder or a manifest. Give its identity.")
        else:
            corpus.samples.extend(read_manifest(root))
        if not corpus.samples and not corpus.problems:
            raise InputError("it holds no samples. Is it the right place, and is it mounted?")
    return corpus


def list_unlabelled(source: str | os.PathLike[str], reader: Reader) -> Corpus:
    """List every file under a folder that may hold samples, or one such file. None has a name."""
    root, claims = Path(source), reader.has_regions or reader.claims
    with ErrorContext(root, "source"):
        corpus = Corpus(str(root.resolve(strict=True)))
        found: Iterable[tuple[Path, tuple[str, ...]]] = [(root, (root.name,))]
        if root.is_file() and root.suffix.lower() in (".csv", ".tsv") and not claims(root):
            raise InputError("a scan takes no manifest. Use `sync` to enrol one with its labels.")
        if root.is_dir():
            found = _walk(
                root, (), frozenset(), corpus, lambda f, _: reader.takes_folders and claims(f)
            )
        for path, parts in found:
            try:
                with ErrorContext(path, "file"):
                    if claims(path):
                        corpus.samples.append(Sample(path, "", "/".join(parts)))
                    else:
                        corpus.ignored.append(str(path))
            except InputError as error:
                corpus.problems["/".join(parts)] = str(error)
        if not corpus.samples and not corpus.problems:
            raise InputError("it holds no samples. Is it the right place, and is it mounted?")
    return corpus


def _compiled(pattern: str | None) -> re.Pattern[str] | None:
    try:
        expression = None if pattern is None else re.compile(pattern)
    except re.error as error:
        raise InputError(f"the pattern {pattern!r} is no regular expression ({error}).") from None
    if expression and not expression.groups:
        raise InputError(f"the pattern {pattern!r} needs a (group) around the identity.")
    return expression


def _list_folder(
    root: Path, reader: Reader, pattern: re.Pattern[str] | None, corpus: Corpus
) -> None:
    def is_sample(folder: Path, depth: int) -> bool:
        return reader.takes_folders and depth > (pattern is None) and reader.claims(folder)

    for path, parts in _walk(root, (), frozenset(), corpus, is_sample):
        try:
            with ErrorContext(path, "file"):
                if reader.claims(path):
                    identity, group = (
                        _labels_from_name(parts, pattern)
                        if pattern
                        else _labels_from_folders(parts)
                    )
                    corpus.samples.append(Sample(path, identity, "/".join(parts), group=group))
                else:
                    corpus.ignored.append(str(path))
        except InputError as error:
            corpus.problems["/".join(parts)] = str(error)


def _walk(
    folder: Path,
    parts: tuple[str, ...],
    ancestors: frozenset[Path],
    corpus: Corpus,
    is_sample: Callable[[Path, int], bool],
) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Yield each visible file, and each folder that is a sample, in order and following links."""
    real = folder.resolve()
    if real in ancestors:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path, entry_parts = folder / entry.name, (*parts, entry.name)
        if entry.name.startswith(".") or _SYSTEM_NAME.fullmatch(entry.name):
            corpus.ignored.append(str(path))
        elif entry.is_symlink() and not path.exists():
            corpus.problems["/".join(entry_parts)] = f"{path}: the link leads nowhere."
        elif entry.is_file() or (entry.is_dir() and is_sample(path, len(entry_parts))):
            yield path, entry_parts
        elif entry.is_dir() and not os.access(path, os.R_OK | os.X_OK):
            corpus.problems["/".join(entry_parts)] = f"{path}: cannot be read (Permission denied)."
        elif entry.is_dir():
            yield from _walk(path, entry_parts, ancestors | {real}, corpus, is_sample)
        else:
            corpus.ignored.append(str(path))


def _labels_from_folders(parts: tuple[str, ...]) -> tuple[str, str | None]:
    if len(parts) == 1:
        raise InputError(
            "it is in no identity's folder. Move it into one, or give a pattern for the file names."
        )
    return parts[0], "/".join(parts[1:-1]) or None


def _labels_from_name(parts: tuple[str, ...], pattern: re.Pattern[str]) -> tuple[str, str | None]:
    match = pattern.search(parts[-1])
    identity = match and match["identity" if "identity" in pattern.groupindex else 1]
    if not match or not identity:
        raise InputError(f"its name does not match the pattern {pattern.pattern!r}.")
    return identity, match.groupdict().get("group")
