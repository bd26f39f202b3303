"""Running a graph on ONNX Runtime, with as many threads as the caller may use."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from weakref import WeakSet

from pyindex.arrays import Floats
from pyindex.errors import MissingExtraError, NetworkError, first_line
from pyindex.forking import ForkSafeLock, after_fork
from pyindex.parallel import thread_count

# ONNX Runtime reports to its maker unless this is set before it is imported. It is set now, because
# an application may import the runtime itself before the first graph is loaded.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_sessions: WeakSet[Any] = WeakSet()
_lock = ForkSafeLock()


def _keep_sessions() -> None:
    """A forked child must never free a session, which would wait for its parent's threads."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


after_fork(_keep_sessions)


class Graph:
    """One picture is run at a time, so its result never depends on the others in a batch.

    A lone query spreads over all the cores. Batches gain more from a core for each picture, and
    those share a second session that has one thread.
    """

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name, self._by_threads = path, name, dict[int, Any]()
        self._first = self._session()
        self.inputs, self.outputs = self._first.get_inputs(), self._first.get_outputs()
        self.metadata: dict[str, str] = self._first.get_modelmeta().custom_metadata_map
        self._stamp = stamp(path)

    def run(self, outputs: Sequence[str], tensor: Floats) -> list[Floats]:
        try:
            arrays: list[Floats] = self._session().run(outputs, {self.inputs[0].name: tensor})
        except NetworkError:
            raise
        except Exception as error:  # Its errors share no narrower base.
            raise NetworkError(f"{self._name}: it failed ({first_line(error)}).") from None
        return arrays

    def _session(self) -> Any:
        if (threads := thread_count()) not in self._by_threads:
            with _lock:
                if self._by_threads and stamp(self._path) != self._stamp:
                    return self._first  # The file has gone, or is no longer this network.
                if threads not in self._by_threads:
                    self._by_threads[threads] = self._load(threads)
        return self._by_threads[threads]

    def _load(self, threads: int) -> Any:
        try:
            import onnxruntime
        except ImportError:
            extra = "hf" if self._name.startswith("hf:") else "onnx"
            raise MissingExtraError.of(self._name, extra) from None
        onnxruntime.disable_telemetry_events()  # On Windows the variable is not enough.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        # Idle threads would otherwise spin, and take the cores from the rest of the query.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            session = onnxruntime.InferenceSession(self._path, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise NetworkError(f"{self._name}: cannot be loaded ({first_line(error)}).") from None
        _sessions.add(session)
        return session


def stamp(file: Path) -> tuple[int, ...] | None:
    """A file's version, if it exists. The ctime reveals a replacement that kept size and mtime."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
