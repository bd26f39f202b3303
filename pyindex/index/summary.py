"""What `info` says about an index."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from pyindex.configuration import Configuration
from pyindex.learning.calibration.constants import FEWEST_IDENTITIES
from pyindex.models import persistence, refitting
from pyindex.models.estimates import Estimate
from pyindex.models.stored import StoredSamples
from pyindex.query.routing import Router
from pyindex.results import POOR_ACCURACY, Alias, Info, ModelInfo, NodeInfo
from pyindex.search.gallery import Gallery
from pyindex.store import corpora, identities, rejections, samples
from pyindex.store.transaction import State, Transaction

_STALE = 1.5  # The figures are withheld once the gallery has grown or shrunk by this factor.
_NAMES_SHOWN = 5
_EXAMPLES = 3


def summarise(txn: Transaction, gallery: Gallery | None, stored: StoredSamples) -> Info:
    state, config = txn.state, Configuration.from_json(txn.state.options)
    model, notes = None, []
    if gallery:
        router = Router.of(gallery, stored, config.false_accept_rate)
        model = _model_info(txn, router)
        notes = [*_figure_notes(state, model, gallery), *_label_notes(model, router)]
        notes += filter(None, [persistence.load_refusal(txn, gallery.version.id)])
    return Info(
        txn.name,
        config.kind,
        config.features,
        state.sample_count,
        identities.count(txn),
        config.false_accept_rate,
        config.auto_refit,
        refitting.is_due(state),
        {name: value for name, value in asdict(config.overrides).items() if value is not None},
        model,
        notes,
        [Alias(*alias) for alias in corpora.all_aliases(txn)],
        *_columns(config),
        config.network.settings if config.network else {},
        samples.unlabelled_count(txn),
    )


def _columns(config: Configuration) -> tuple[list[str], list[str]]:
    """The columns that are used, and those that are left out."""
    if (layout := config.layout) is None:
        return list(map(str, config.columns or ())), []
    left_out = list(layout.left_out or ())
    numbered = [f"column {n + 1}" for n in range(layout.size + len(left_out))] if left_out else []
    return list(layout.names) or [name for name in numbered if name not in left_out], left_out


def _model_info(txn: Transaction, router: Router) -> ModelInfo:
    gallery = router.local.gallery
    version, estimate = gallery.version, Estimate.of(gallery.version, router.rate)
    figures, is_stale = estimate.figures, _is_stale(txn.state, gallery)
    suspects = [decider.judge.calibration.suspects for decider, _ in router.decided_by()]
    pairs = np.concatenate([each.pairs for each in suspects])
    bins = np.concatenate([each.bins for each in suspects])
    pairs = pairs[np.isin(pairs, gallery.identities).all(axis=1)]
    dismissed = rejections.distinct_pairs(txn, set(pairs.ravel().tolist()))
    named_pairs = (gallery.names_of(p) for p in pairs if frozenset(p.tolist()) not in dismissed)
    return ModelInfo(
        version=version.id,
        fitted_samples=version.training_counts.fitted_samples,
        fitted_identities=version.training_counts.fitted_identities,
        settings=_settings(gallery),
        accuracy=None if is_stale else figures.accuracy,
        held_out=len(estimate.table.probes),
        calibrated=estimate.false_accepts is not None,
        strangers=len(estimate.table.strangers),
        threshold=router.threshold,
        false_accept_interval=estimate.false_accept_interval,
        nodes=[_node_info(router, position) for position in range(len(version.model.mht.nodes))],
        named=None if is_stale else figures.named,
        tested_identities=figures.tested_identities,
        close_pairs=list(dict.fromkeys((min(names), max(names)) for names in named_pairs)),
        bins=gallery.names_of(np.intersect1d(bins, gallery.identities)),
        false_accepts=estimate.false_accepts,
        caveat=estimate.caveat,
    )


def _node_info(router: Router, position: int) -> NodeInfo:
    gallery, mht = router.local.gallery, router.local.mht
    node, model = mht.nodes[position], mht.local_models.get(position)
    members = np.flatnonzero(router.local.inside(position))
    decider = router.deciders.get(position)
    return NodeInfo(
        node.parent,
        node.leaves,
        node.sample_count,
        node.accuracy,
        used=position in mht.best_nodes,
        identities=len(members),
        examples=sorted(gallery.names_of(members[:: -(-len(members) // _EXAMPLES) or 1])),
        features="+".join(model.hyperparameters.features) if model else None,
        threshold=decider.judge.threshold if decider else None,
    )


def _settings(gallery: Gallery) -> dict[str, Any]:
    model, chosen = gallery.version.model, gallery.version.model.hyperparameters
    return {
        "features": "+".join(chosen.features),
        "keep": chosen.keep,
        "colour": any(feature.uses_colour for feature in gallery.version.features),
        "shrinkage": None if chosen.no_projection else chosen.shrinkage,
        "dimension": model.width,
        "scoring": "looks" if gallery.ranks_by_prototypes else gallery.scoring,
        "height": model.mht.height,
    }


def _is_stale(state: State, gallery: Gallery) -> bool:
    """Whether the gallery is no longer the one that the model's figures were measured on."""
    counts = gallery.version.training_counts
    growth = len(gallery.identities) / counts.identities
    return (
        not 1 / _STALE < growth < _STALE or state.changes_since_fit > (_STALE - 1) * counts.samples
    )


def _figure_notes(state: State, model: ModelInfo, gallery: Gallery) -> Iterator[str]:
    counts = gallery.version.training_counts
    if refitting.is_due(state):
        yield refitting.reminder(state)
    if _is_stale(state, gallery):
        yield "The gallery has changed too much since the fit for its accuracy to be known."
    elif model.accuracy is None and model.tested_identities and counts.identities > 1:
        yield (
            f"Accuracy is not known: only {model.tested_identities} of the identities can be tested"
            " on a second sitting. Those with one will do worse, so give them more."
        )
    elif model.accuracy is None:
        yield (
            "Accuracy could not be estimated: it takes two identities, and repeat samples that are"
            " not near copies."
        )
    elif model.accuracy < POOR_ACCURACY:
        yield (
            "Expect many errors. Try more samples per identity, or tighter and more even crops;"
            " `pyindex evaluate` finds wrong labels."
        )
    if model.accuracy is not None and counts.fitted_identities < counts.identities:
        yield (
            f"Accuracy was measured among {counts.fitted_identities} of the identities, and will be"
            " lower among all."
        )


def _label_notes(model: ModelInfo, router: Router) -> Iterator[str]:
    if model.close_pairs:
        pairs = _listed([f"{first!r} and {second!r}" for first, second in model.close_pairs])
        yield (
            f"These look like one subject: {pairs}. If they are, `pyindex merge` them, and if not,"
            " `pyindex distinguish` them. Their probes will often be doubtful."
        )
    if model.bins:
        yield (
            f"These look like a bin of many subjects: {_listed(list(map(repr, model.bins)))}. Give"
            " their samples the right identities with `pyindex update`, or remove them."
        )
    alone = np.concatenate([ids[d.own_spread.is_certain[ids]] for d, ids in router.decided_by()])
    if router.rate >= 1 or not len(alone):
        return
    if model.calibrated:
        names = _listed(list(map(repr, router.local.gallery.names_of(alone))))
        yield (
            f"These are unlike the rest, as if from another source or from one burst: {names}. They"
            " are known only by probes close to their own samples. Enrol more like them."
        )
    else:
        yield (
            f"The gallery is too small to calibrate (under {FEWEST_IDENTITIES} identities), so only"
            " a probe close to an identity's own samples is known. Give some strangers to `pyindex"
            " calibrate`, or set a false-accept rate of 1 if none will ever come."
        )


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return "; ".join(names[:_NAMES_SHOWN]) + (f"; and {more} more" if more > 0 else "")
