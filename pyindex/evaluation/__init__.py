"""How well an index does on samples that its model never saw."""

from pyindex.evaluation.figures import Evaluation
from pyindex.evaluation.running import evaluate

__all__ = ["Evaluation", "evaluate"]
