"""The C++ library, in the best instruction set that this processor has."""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from pyindex.errors import InputError

try:
    import pyindex.kernels._cpu as _cpu
except ModuleNotFoundError:
    raise ImportError(
        f"{Path(__file__).parents[1]}: Python found this source folder, which has no compiled"
        " kernels for it. If pyindex is installed, start Python in another folder, or with -P."
        " To work in the clone, run: pip install -e ."
    ) from None

__all__ = ["LEVEL", "native", "supported_levels"]

supported_levels = _cpu.supported_levels
LEVEL = os.environ.get("PYINDEX_SIMD") or supported_levels()[-1]
if LEVEL not in supported_levels():
    raise InputError(
        f"PYINDEX_SIMD={LEVEL}: this processor runs only {', '.join(supported_levels())}."
    )

if TYPE_CHECKING:
    from pyindex.kernels import _baseline as native
else:
    native = import_module(f"pyindex.kernels._{LEVEL}")
