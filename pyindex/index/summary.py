"""What `info` says about an index."""

from dataclasses import asdict

from pyindex.configuration import Configuration
from pyindex.learning.model import FEWEST_IDENTITIES
from pyindex.models import refitting
from pyindex.models.version import ModelVersion
from pyindex.results import Alias, Info, ModelInfo, NodeInfo
from pyindex.search.gallery import Gallery
from pyindex.store import corpora, identities
from pyindex.store.transaction import State, Transaction

_POOR = 0.8


def summarise(txn: Transaction, gallery: Gallery | None) -> Info:
    state, config = txn.state, Configuration.from_json(txn.state.options)
    model = _model_info(gallery, config) if gallery else None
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
        _notes(state, model, gallery.version) if model and gallery else [],
        [Alias(*alias) for alias in corpora.all_aliases(txn)],
    )


def _model_info(gallery: Gallery, config: Configuration) -> ModelInfo:
    version = gallery.version
    model, calibration = version.model, version.calibration
    used = set(model.mht.best_nodes.tolist())
    return ModelInfo(
        version.id,
        version.training_counts.fitted_samples,
        version.training_counts.fitted_identities,
        asdict(model.hyperparameters)
        | {
            "features": "+".join(model.hyperparameters.features),
            "colour": any(feature.uses_colour for feature in version.features),
            "shrinkage": None
            if model.hyperparameters.no_projection
            else model.hyperparameters.shrinkage,
            "dimension": model.width,
            "scoring": "looks" if gallery.ranks_by_prototypes else gallery.scoring,
            "height": model.mht.tree.height,
        },
        model.mht.accuracy,
        model.mht.nodes[-1].tested,
        calibration.strangers > 0,
        calibration.strangers,
        gallery.threshold(config.false_accept_rate),
        calibration.interval(config.false_accept_rate),
        [
            NodeInfo(node.parent, node.leaves, node.sample_count, node.accuracy, position in used)
            for position, node in enumerate(model.mht.nodes)
        ],
    )


def _notes(state: State, model: ModelInfo, version: ModelVersion) -> list[str]:
    notes = [refitting.reminder(state)] if refitting.is_due(state) else []
    if model.accuracy is None:
        notes.append(
            "Accuracy could not be estimated: it takes two identities, and repeat samples."
        )
    elif model.accuracy < _POOR:
        notes.append(
            "Expect many errors. Try more samples per identity, tighter and more even crops, or a"
            " pretrained network; `pyindex evaluate` finds wrong labels."
        )
    if not model.calibrated:
        notes.append(
            f"The gallery is too small to calibrate (under {FEWEST_IDENTITIES} identities): noise"
            " is rejected, but many strangers may not be. Give some to `pyindex calibrate`."
        )
    counts = version.training_counts
    if model.accuracy is not None and counts.fitted_identities < counts.identities:
        notes.append(
            f"Accuracy was measured among {counts.fitted_identities} of the identities, and will be"
            " lower among all."
        )
    return notes
