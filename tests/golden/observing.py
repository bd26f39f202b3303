"""What an index shows through its public API, as values that JSON can hold."""

from contextlib import suppress

import pyindex


def catalogue(index):
    """Return all that formats from 0003 on hold about samples, besides the labelled ones' list."""
    return {
        "unlabelled": [[s.key, s.group, s.metadata] for s in index.unlabelled()],
        "origins": {sample.key: _origin(sample) for sample in every_sample(index)},
        "history": [_entry(edit) for edit in index.history()],
        "aliases": _aliases(index),
        "offered": _offered(index),
    }


def populations(index):
    """Return the size and the threshold of each node below the root that is calibrated."""
    nodes = model.nodes[:-1] if (model := index.info().model) else []
    return [[node.identities, node.threshold] for node in nodes if node.threshold is not None]


def undo_everything(index):
    """Undo until no edit is left, and return what each step leaves."""
    steps = []
    with suppress(pyindex.NotFoundError):
        while True:
            steps.append(
                {
                    "undone": index.undo().id,
                    "identities": list(index.identities()),
                    "labels": labels(index),
                    "aliases": _aliases(index),
                    "offered": _offered(index),
                }
            )
    assert all(edit.undone for edit in index.history())
    return steps


def every_sample(index):
    return [*index.samples(), *index.unlabelled()]


def labels(index):
    return {sample.key: [sample.identity, sample.metadata] for sample in every_sample(index)}


def _origin(sample):
    return {
        "corpus": sample.corpus,
        "source": sample.source,
        "box": sample.box and list(sample.box),
        "time": sample.time,
        "taken": _text(sample.taken),
        "added": _text(sample.added),
    }


def _entry(edit):
    return {
        "id": edit.id,
        "time": _text(edit.time),
        "action": edit.action,
        "identity": edit.identity,
        "previous": edit.previous,
        "keys": sorted(edit.keys),
        "undone": _text(edit.undone),
        "text": str(edit),
    }


def _aliases(index):
    return sorted([alias.name, alias.identity, alias.corpus] for alias in index.info().aliases)


def _offered(index):
    """Every identity is asked for, so one that is missing has been ruled out for that sample."""
    answers = index.suggestions(k=max(1, index.info().identities))
    return {key: sorted(m.identity for m in answer.matches) for key, answer in answers.items()}


def _text(moment):
    return moment and moment.isoformat()
