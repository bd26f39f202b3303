"""A child that is forked while another thread is busy does not wait for that thread."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pyindex.forking import ForkSafeLock, cached_property
from tests.networks.test_networks import IN_A_CHILD
from tests.subjects import run_python

BUSY_THREAD = """
    import threading
    from pyindex.forking import ForkSafeLock, cached_property
    inside = threading.Event()

    def stay():
        inside.set()
        threading.Event().wait()

    def keep_a_thread_in(work):
        threading.Thread(target=work, daemon=True).start()
        inside.wait()
"""


def test_a_child_computes_a_property_that_a_thread_of_its_parent_was_computing():
    code = """
    class Slow:
        @cached_property
        def value(self):
            return "computed" if inside.is_set() else stay()

    slow = Slow()
    keep_a_thread_in(lambda: slow.value)
    in_a_child(lambda: slow.value)
    """
    assert run_python(IN_A_CHILD + BUSY_THREAD + code) == "computed\n"


def test_a_child_takes_a_lock_that_a_thread_of_its_parent_held():
    code = """
    lock = ForkSafeLock()

    def locked(work):
        with lock:
            return work()

    keep_a_thread_in(lambda: locked(stay))
    in_a_child(lambda: locked(lambda: "taken"))
    """
    assert run_python(IN_A_CHILD + BUSY_THREAD + code) == "taken\n"


def test_the_lock_keeps_other_threads_out():
    lock, entered = ForkSafeLock(), threading.Event()

    def enter():
        with lock:
            entered.set()

    with ThreadPoolExecutor(1) as pool, lock:
        pool.submit(enter)
        assert not entered.wait(0.05)
    assert entered.is_set()


def test_threads_that_compute_a_property_at_once_all_get_one_value():
    both_inside = threading.Barrier(2, timeout=30)

    @dataclass(frozen=True)
    class Shared:
        @cached_property
        def value(self):
            both_inside.wait()
            return object()

    shared = Shared()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: shared.value, range(2))
    assert first is second is shared.value
