"""The evaluation's charts as coordinates, which `templates/parts.html` draws as SVG."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 306, 34, 206

Ticks = Sequence[tuple[float, str]]


@dataclass
class Chart:
    """Each axis runs from its first tick to its last."""

    title: str
    label: str
    x_ticks: Ticks
    y_ticks: Ticks
    lines: dict[str, str] = field(default_factory=dict)
    """By its class in the style sheet, each line's points in pixels."""

    def x(self, value: float) -> float:
        return _to_pixels(value, self.x_ticks, _LEFT, _RIGHT)

    def y(self, value: float) -> float:
        return _to_pixels(value, self.y_ticks, _BOTTOM, _TOP)

    def with_line(self, style: str, points: Iterable[tuple[float, float]]) -> "Chart":
        self.lines[style] = " ".join(f"{self.x(x)},{self.y(y)}" for x, y in points)
        return self


def cmc(shares: Sequence[float]) -> Chart:
    """The cumulative match characteristic. `shares[k - 1]` is the accuracy within rank k."""
    ranks = sorted({1, max(2, len(shares)), *range(5, len(shares) - 1, 5)})
    chart = Chart(
        "Right identity within a rank", "rank", [(k, str(k)) for k in ranks], _percents(shares)
    )
    return chart.with_line("curve", enumerate(shares, 1))


def open_set(points: Sequence[tuple[float, float]]) -> Chart:
    """The identification rate against the false-accept rate, on a logarithmic axis."""
    rates = [(power, f"{100 * 10.0**power:g}%") for power in range(-3, 1)]
    y_ticks = _percents([share for _, share in points])
    chart = Chart("Probes named correctly", "strangers accepted", rates, y_ticks)
    return chart.with_line("curve", ((np.log10(rate), share) for rate, share in points))


def distributions(genuine: Sequence[float], strangers: Sequence[float], threshold: float) -> Chart:
    """Histograms of the genuine and stranger scores, with the threshold marked."""
    lowest = min(0.999, threshold, *genuine, *strangers)
    digits = 1 + int(np.ceil(-np.log10(1 - lowest)))
    edges = np.linspace(np.floor(lowest * 10**digits) / 10**digits, 1, 41)
    series = {
        name: np.histogram(scores, edges)[0] / len(scores)
        for name, scores in (("genuine", genuine), ("strangers", strangers))
        if scores
    }
    top = np.ceil(10 * max((shares.max() for shares in series.values()), default=1)) / 10
    x_ticks = [(edge, f"{edge:.{max(2, digits)}f}") for edge in edges[::20]]
    y_ticks = [(value, f"{value:.0%}") for value in (0, top / 2, top)]
    chart = Chart("Best scores", "score, with the threshold dashed", x_ticks, y_ticks)
    for name, shares in series.items():
        chart.with_line(name, zip(edges.repeat(2), [0, *shares.repeat(2), 0], strict=True))
    return chart.with_line("threshold", [(threshold, 0), (threshold, top)])


def _to_pixels(value: float, ticks: Ticks, start: int, end: int) -> float:
    return round(float(np.interp(value, (ticks[0][0], ticks[-1][0]), (start, end))), 1)


def _percents(shares: Sequence[float]) -> Ticks:
    lowest = min(0.8, np.floor(5 * min(shares)) / 5)
    return [(value, f"{value:.0%}") for value in np.linspace(lowest, 1, 5)]
