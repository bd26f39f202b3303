"""These functions draw the evaluation's charts as inline SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyindex.reports.markup import Markup, tag
from pyindex.results import NodeInfo, tree_outline

BLUE, ORANGE, GREY = "#0969da", "#d1600a", "#d8dee4"
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 324, 250, 46, 306, 34, 206
_TREE_WIDTH = 960

Ticks = Sequence[tuple[float, str]]


@dataclass(frozen=True)
class _Axes:
    """Each axis runs from its first tick to its last."""

    title: str
    label: str
    x_ticks: Ticks
    y_ticks: Ticks

    def x(self, value: float) -> float:
        return _to_pixels(value, self.x_ticks, _LEFT, _RIGHT)

    def y(self, value: float) -> float:
        return _to_pixels(value, self.y_ticks, _BOTTOM, _TOP)

    def line(self, points: Sequence[tuple[float, float]], colour: str, **style: object) -> Markup:
        listed = " ".join(f"{self.x(x)},{self.y(y)}" for x, y in points)
        return tag(
            "polyline", points=listed, stroke=colour, **{"fill": "none", "stroke_width": 2} | style
        )

    def draw(self, *marks: Markup) -> Markup:
        ends = self.x_ticks[0][0], self.x_ticks[-1][0]
        return tag(
            "svg",
            tag("text", self.title, x=0, y=14, font_weight="bold"),
            *(
                self.line([(end, value) for end in ends], GREY, stroke_width=1)
                for value, _ in self.y_ticks
            ),
            *(_label(text, _LEFT - 6, self.y(value) + 4, "end") for value, text in self.y_ticks),
            *(_label(text, self.x(value), _BOTTOM + 17) for value, text in self.x_ticks),
            _label(self.label, (_LEFT + _RIGHT) / 2, _HEIGHT - 6),
            *marks,
            width=_WIDTH,
            viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
            role="img",
        )


def cmc(shares: Sequence[float]) -> Markup:
    """Draw the cumulative match characteristic. `shares[k - 1]` is the accuracy within rank k."""
    ranks = sorted({1, max(2, len(shares)), *range(5, len(shares) - 1, 5)})
    axes = _Axes(
        "Right identity within a rank", "rank", [(k, str(k)) for k in ranks], _percents(shares)
    )
    return axes.draw(axes.line(list(enumerate(shares, 1)), BLUE))


def open_set(points: Sequence[tuple[float, float]]) -> Markup:
    """Draw the identification rate against the false-accept rate, on a logarithmic axis."""
    rates = [(power, f"{100 * 10.0**power:g}%") for power in range(-3, 1)]
    y_ticks = _percents([share for _, share in points])
    axes = _Axes("Probes named correctly", "strangers accepted", rates, y_ticks)
    return axes.draw(axes.line([(np.log10(rate), share) for rate, share in points], BLUE))


def distributions(genuine: Sequence[float], strangers: Sequence[float], threshold: float) -> Markup:
    """Draw histograms of the genuine and stranger scores, with the threshold marked."""
    lowest = min(0.999, threshold, *genuine, *strangers)
    digits = 1 + int(np.ceil(-np.log10(1 - lowest)))
    edges = np.linspace(np.floor(lowest * 10**digits) / 10**digits, 1, 41)
    series = [
        (np.histogram(scores, edges)[0] / len(scores), name, colour)
        for scores, name, colour in ((genuine, "genuine", BLUE), (strangers, "strangers", ORANGE))
        if scores
    ]
    top = np.ceil(10 * max((shares.max() for shares, *_ in series), default=1)) / 10
    x_ticks = [(edge, f"{edge:.{max(2, digits)}f}") for edge in edges[::20]]
    axes = _Axes("Best scores", "score", x_ticks, [(v, f"{v:.0%}") for v in (0, top / 2, top)])
    marks = [
        axes.line(
            [(threshold, 0), (threshold, top)], "#1c2128", stroke_dasharray="4 3", stroke_width=1
        )
    ]
    marks.append(_label("threshold", min(axes.x(threshold), _RIGHT - 14), _TOP - 4))
    for position, (shares, name, colour) in enumerate(series):
        steps = zip(edges.repeat(2), [0, *shares.repeat(2), 0], strict=True)
        marks.append(axes.line(list(steps), colour, fill=colour, fill_opacity=0.25, stroke_width=1))
        marks.append(
            tag("text", tag("tspan", "■ ", fill=colour), name, x=150 + 76 * position, y=14)
        )
    return axes.draw(*marks)


def tree(nodes: Sequence[NodeInfo]) -> Markup:
    """Draw the model tree, with what each node holds. Nodes that answer are shaded."""
    marks: list[Markup] = []
    bottoms: dict[int, int] = {}
    for row, (depth, node) in enumerate(outline := tree_outline(nodes)):
        x, y = 1 + 28 * depth, 1 + 52 * row
        bottoms[depth] = y + 44
        if depth:
            corner = f"{x - 14},{bottoms[depth - 1]} {x - 14},{y + 22} {x},{y + 22}"
            marks.append(tag("polyline", points=corner, stroke="#8c959f", fill="none"))
        fill, stroke = ("#ddf0ff", BLUE) if node.used else ("white", "#8c959f")
        facts = [f"{node.identities:,} identities", f"{node.samples:,} samples"]
        facts += [] if node.accuracy is None else [f"rank-1 {node.accuracy:.1%}"]
        facts += [f"threshold {node.threshold:.3f}"] if node.used and node.threshold else []
        facts += [node.features] if node.features else []
        marks += [
            tag("rect", x=x, y=y, width=_TREE_WIDTH - x, height=44, rx=6, fill=fill, stroke=stroke),
            tag("text", " · ".join(facts), x=x + 10, y=y + 18, font_weight="bold"),
            _label(", ".join(node.examples), x + 10, y + 35, "start"),
        ]
    box = f"0 0 {_TREE_WIDTH + 1} {52 * len(outline)}"
    return tag("svg", *marks, width=_TREE_WIDTH + 1, viewBox=box, role="img")


def _to_pixels(value: float, ticks: Ticks, start: int, end: int) -> float:
    return round(float(np.interp(value, (ticks[0][0], ticks[-1][0]), (start, end))), 1)


def _label(text: str, x: float, y: float, anchor: str = "middle") -> Markup:
    return tag("text", text, x=x, y=y, text_anchor=anchor)


def _percents(shares: Sequence[float]) -> Ticks:
    lowest = min(0.8, np.floor(5 * min(shares)) / 5)
    return [(value, f"{value:.0%}") for value in np.linspace(lowest, 1, 5)]
