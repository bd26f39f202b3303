import numpy as np
from numpy.typing import NDArray

from pyindex.arrays import Floats

JOINT: np.dtype[np.void]

def scan(text: bytes, labelled: bool, /) -> tuple[Floats, bytes]: ...
def pose(
    joints: NDArray[np.void], values: Floats, angle: float, root: int, /
) -> tuple[Floats, Floats]: ...
