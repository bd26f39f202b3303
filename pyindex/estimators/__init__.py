"""The papers' methods as scikit-learn estimators: the index's own code, with no database."""

from pyindex.errors import MissingExtraError

try:
    import sklearn  # noqa: F401
except ImportError:
    raise MissingExtraError.of("pyindex.estimators", "estimators") from None

from pyindex.estimators.lie_lpp import LieLPP, neighbourhood_preserving_ratio
from pyindex.estimators.mht import MHTClassifier
from pyindex.estimators.query_driven import AreaVote, QueryDrivenClassifier
from pyindex.estimators.subspaces import SubspaceClassifier

__all__ = [
    "AreaVote",
    "LieLPP",
    "MHTClassifier",
    "QueryDrivenClassifier",
    "SubspaceClassifier",
    "neighbourhood_preserving_ratio",
]
