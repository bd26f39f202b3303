"""This module chooses which of a table's columns are channels, and fills their short gaps."""

import re
from collections.abc import Sequence

import numpy as np

from pyindex.arrays import Floats
from pyindex.errors import InputError
from pyindex.forking import cached_property
from pyindex.readers.clocks import is_clock, seldom_falls
from pyindex.readers.reader import Columns, Layout
from pyindex.readers.tables import Table

MAX_GAP = 10  # Frames. A straight line across more would invent movement, or hide it.
# A column with such a name is a clock even in a file too short to show it.
_CLOCK_NAME = re.compile(r"(time|timestamp|frame|index)( ?[(\[].*|_m?s)?", re.IGNORECASE)
_WAY_OUT = "or leave the column out with --columns (columns= in Python) when you build."


class Recording:
    """A table whose columns can be chosen and cut many times, for the price of one parse."""

    def __init__(self, table: Table) -> None:
        self.table, self.nbytes = table, 2 * table.values.nbytes
        self.labels = [table.label(i) for i in range(table.values.shape[1])]
        self._keys = [label.casefold() for label in self.labels]

    @cached_property
    def signals(self) -> list[int]:
        """The columns that look like channels, judging by this file alone."""
        table, signals, clocks = self.table, list[int](), list[int]()
        for i, values in enumerate(table.values.T):
            is_empty = len(values) > 1 and np.isnan(values).all() and i not in table.faults
            if is_empty or i in table.texts or (table.names and not table.names[i]):
                continue
            # Vicon's "Sub Frame" follows "Frame", and is often 0 throughout.
            divides = i - 1 in clocks and self._keys[i - 1] in self._keys[i] and not values.any()
            is_finger = self._keys[i] == "index" and (values % 1 > 0).any()
            is_named = (
                _CLOCK_NAME.fullmatch(self._keys[i]) and seldom_falls(values) and not is_finger
            )
            (clocks if divides or is_named or is_clock(values, not signals) else signals).append(i)
        # If everything rises, the first column is the clock, and the others are ramps.
        return signals or clocks[1:] or clocks

    def choose(self, layout: Layout | None, columns: Columns | None) -> tuple[list[int], list[str]]:
        """Return the channels' positions and names. The option decides, or else the layout does."""
        names = self.table.names
        if columns:
            chosen = [self._position(column) for column in columns]
            if len(set(chosen)) < len(chosen):
                raise InputError("the option columns lists one of its columns twice.")
        elif layout is None:
            chosen = self.signals
        elif layout.names and names:
            return self._by_name(layout)
        else:
            chosen = self._by_count(layout)
        return chosen, [self.labels[i] for i in chosen] if names else []

    def frames(self, chosen: list[int], span: slice) -> Floats:
        """Return some rows of some columns, or raise an error that names a line and a column."""
        table = self.table
        if faults := [(table.faults[i], i) for i in chosen if i in table.faults]:
            (line, cause), column = min(faults)
            raise InputError(f"{self._place(line, column)}: {cause}. Mend it, {_WAY_OUT}")
        frames = self._filled[span][:, chosen]
        if np.isnan(frames).any():
            row, column = np.argwhere(np.isnan(frames))[0]
            raise InputError(
                f"{self._place(table.lines[span][row], chosen[column])}: the gap here is too long"
                f" to fill (over {MAX_GAP} frames, or half the column is missing). Fill it, crop"
                f" around it, {_WAY_OUT}"
            )
        return frames

    @cached_property
    def _filled(self) -> Floats:
        """The values, with a straight line across each short gap."""
        filled = self.table.values.copy()
        for values in filled.T:
            missing = np.isnan(values)
            if 0 < 2 * missing.sum() < len(values):
                known, gaps = np.flatnonzero(~missing), np.flatnonzero(missing)
                lengths = np.diff(np.r_[-1, known, len(values)]) - 1
                short = gaps[lengths[np.searchsorted(known, gaps)] <= MAX_GAP]
                values[short] = np.interp(short, known, values[known])
        return filled

    def _place(self, line: int, column: int) -> str:
        name = f" ({self.labels[column]!r})" if self.table.names else ""
        return f"line {line}, column {column + 1}{name}"

    def _position(self, column: str | int) -> int:
        if isinstance(column, str) and column.casefold() in self._keys:
            exact = column in self.labels
            return self.labels.index(column) if exact else self._keys.index(column.casefold())
        if str(column).isdecimal() and 0 < int(column) <= len(self.labels):
            return int(column) - 1
        raise InputError(f"it has no column {column!r}. It has {', '.join(self.labels)}.")

    def _by_name(self, layout: Layout) -> tuple[list[int], list[str]]:
        """Take the layout's channels. A signal that it does not know is kept, and so refused."""
        wanted = {name.casefold() for name in layout.names}
        if layout.left_out is None:  # Such a layout has the names of just one row of the header.
            for row in reversed(self.table.header):
                if wanted <= {cell.casefold() for cell in row} and len(set(row)) == len(row):
                    chosen = [
                        i for i, cell in enumerate(row) if cell and not _CLOCK_NAME.fullmatch(cell)
                    ]
                    if len(chosen) == layout.size:
                        return chosen, [row[i] for i in chosen]
        unknown = set(self._keys) - wanted - {name.casefold() for name in layout.left_out or ()}
        chosen = [
            i
            for i, key in enumerate(self._keys)
            if key in wanted or (key in unknown and i in self.signals)
        ]
        return chosen, [self.labels[i] for i in chosen]

    def _by_count(self, layout: Layout) -> list[int]:
        """With no names to compare, take the first likely choice that has the layout's size."""
        names, left_out = self.table.names, layout.left_out
        numeric = [i for i in range(len(self.labels)) if i not in self.table.texts]
        choices = [self.signals, [i for i in numeric if i >= min(self.signals, default=0)]]
        if left_out and set(left_out) <= set(self.labels):
            choices.insert(0, [i for i, label in enumerate(self.labels) if label not in left_out])
        elif not names and not left_out:
            choices.append(numeric)
        elif left_out is None and not any(
            r[-1] and len(set(r)) == len(r) for r in self.table.header
        ):
            choices.append(numeric)  # Such a layout took a header with repeats for a title.
        elif left_out is None:
            choices.append([i for i in numeric if names[i] and not _CLOCK_NAME.fullmatch(names[i])])
        return next((chosen for chosen in choices if len(chosen) == layout.size), self.signals)


def common_layout(recordings: Sequence[tuple[list[str], list[int], bool]]) -> Layout:
    """Return the layout for files given as (labels, signals, whether there is a header).

    A column is a channel if it is one in any file that has the first one's columns.
    """
    labels, _, has_header = recordings[0]
    used = sorted({i for found, signals, _ in recordings if found == labels for i in signals})
    names = tuple(labels[i] for i in used) if has_header else ()
    left_out = tuple(label for i, label in enumerate(labels) if i not in used)
    return Layout(len(used), "channels", names, left_out)
