"""FAISS's OpenMP threads, which help large calls only."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import faiss

from pyindex.parallel import thread_count

_WORTH_THREADS = 2e8  # Multiply-adds. Below this, OpenMP and NumPy's BLAS spin against each other.
_first_process = os.getpid()


@contextmanager
def threads_for(work: float) -> Iterator[None]:
    """The setting belongs to the calling thread. A forked child hangs with more than one."""
    usual = faiss.omp_get_max_threads()
    alone = work < _WORTH_THREADS or os.getpid() != _first_process
    faiss.omp_set_num_threads(1 if alone else thread_count())
    try:
        yield
    finally:
        faiss.omp_set_num_threads(usual)
