"""What `info` says about an index."""

from dataclasses import asdict

from pyindex.index import refitting
from pyindex.index.fitted import Fitted
from pyindex.index.gallery import Gallery
from pyindex.index.options import Options
from pyindex.index.results import Alias, Info, ModelInfo, NodeInfo
from pyindex.learning.model import FEWEST_IDENTITIES
from pyindex.store import corpora, identities
from pyindex.store.transaction import State, Transaction

_POOR = 0.8


def summarise(txn: Transaction, gallery: Gallery | None) -> Info:
    state, options = txn.state, Options.from_json(txn.state.options)
    model = _model_info(gallery, options) if gallery else None
    return Info(
        txn.name,
        options.kind,
        options.features,
        state.sample_count,
        identities.count(txn),
        options.false_accept_rate,
        options.auto_refit,
        refitting.is_due(state),
        {name: value for name, value in asdict(options.settings).items() if value is not None},
        model,
        _notes(state, model, gallery.fitted) if model and gallery else [],
        [Alias(*alias) for alias in corpora.all_aliases(txn)],
    )


def refit_note(state: State) -> str:
    if state.refit_after:
        return (
            "A refit is due: the model was fitted to someone who has since been removed, and holds"
            " traces of them. Run `pyindex refit`."
        )
    return (
        f"A refit is due: {state.changes_since_fit} samples were added, moved or removed since the"
        " model was fitted. Run `pyindex refit`."
    )


def _model_info(gallery: Gallery, options: Options) -> ModelInfo:
    fitted = gallery.fitted
    model, calibration = fitted.model, fitted.calibration
    used = set(model.mht.best_nodes.tolist())
    return ModelInfo(
        fitted.id,
        fitted.census.fitted_samples,
        fitted.census.fitted_identities,
        asdict(model.choice)
        | {
            "features": "+".join(model.choice.features),
            "colour": any(feature.uses_colour for feature in fitted.features),
            "shrinkage": None if model.choice.leaves_alone else model.choice.shrinkage,
            "dimension": model.width,
            "scoring": "looks" if gallery.by_looks else gallery.scoring,
            "height": model.mht.tree.height,
        },
        model.mht.accuracy,
        model.mht.nodes[-1].tested,
        calibration.strangers > 0,
        calibration.strangers,
        gallery.threshold(options.false_accept_rate),
        calibration.interval(options.false_accept_rate),
        [
            NodeInfo(node.parent, node.leaves, node.sample_count, node.accuracy, position in used)
            for position, node in enumerate(model.mht.nodes)
        ],
    )


def _notes(state: State, model: ModelInfo, fitted: Fitted) -> list[str]:
    notes = [refit_note(state)] if refitting.is_due(state) else []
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
    if model.accuracy is not None and fitted.census.fitted_identities < fitted.census.identities:
        notes.append(
            f"Accuracy was measured among {fitted.census.fitted_identities} of the identities, and"
            " will be lower among all."
        )
    return notes
