"""Refits run in processes of their own at a low priority, so that no request waits for one."""

import logging
import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.process import BaseProcess

import pyindex
from pyindex.server.settings import Settings

_log = logging.getLogger("pyindex")
_PAUSE_SECONDS = 2
_PAUSE_AFTER_FAILURE = 60


class Background:
    """Runs one job at a time on the index. Its process ends when this one does."""

    def __init__(self, settings: Settings, job: Callable[[pyindex.Index], object]) -> None:
        self._arguments, self._lock = (settings, job), threading.Lock()
        self._process: BaseProcess | None = None

    def start(self) -> bool:
        """False if the job is still running."""
        with self._lock:
            if self._process and self._process.is_alive():
                return False
            context = multiprocessing.get_context("spawn")
            self._process = context.Process(target=_run, args=self._arguments, daemon=True)
            self._process.start()
            return True

    def stop(self) -> None:
        """A refit that is cut off leaves the model in force as it is."""
        if self._process:
            self._process.terminate()
            self._process.join()


def keep_up(index: pyindex.Index) -> None:
    while True:
        time.sleep(_PAUSE_SECONDS)
        try:
            index.upkeep()
        except pyindex.PyIndexError as error:
            _log.warning("The model was not updated: %s", error)
            time.sleep(_PAUSE_AFTER_FAILURE)


def _run(settings: Settings, job: Callable[[pyindex.Index], object]) -> None:
    os.nice(10)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(KeyboardInterrupt):
        try:
            with settings.open() as index:
                job(index)
        except pyindex.PyIndexError as error:
            _log.warning("The model was not updated: %s", error)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
