"""Force plots written straight as SVG.

Programs make one for each of thousands of rows, and matplotlib takes 50 ms to lay out a figure.
Coordinates are whole numbers on a canvas 1,000 units wide.
"""

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from whyfast._base.typing import Floats
from whyfast.plot._colors import DARK, MUTED
from whyfast.plot._format import format_number

_FRAME = (
    '<div class="tex2jax_ignore mathjax_ignore" style="max-width:1000px;margin:4px 0;'
    'background:white;font:12px sans-serif"><svg role="img" viewBox="0 0 1000 {height}" '
    'style="display:block;width:100%" text-anchor="middle" font-size="13">{shapes}</svg>'
    '<div style="display:flex;gap:6px;text-align:center;overflow-wrap:anywhere;{style}">{labels}'
    "</div></div>"
)
_TOP, _BOTTOM, _LEFT = 10, 250, 70


class Scale(NamedTuple):
    """The outputs at the two ends of an axis, and whether to write log-odds as probabilities."""

    low: float
    high: float
    is_logit: bool

    @classmethod
    def around(cls, low: float, high: float, is_logit: bool) -> "Scale":
        margin = 0.08 * (high - low) or abs(low) / 10 or 1.0
        return cls(low - margin, high + margin, is_logit)

    def ticks(self) -> list[float]:
        rough = (self.high - self.low) / 6
        unit = 10.0 ** math.floor(math.log10(rough))
        step = unit * (2 if rough < 2 * unit else 5 if rough < 5 * unit else 10)
        return [
            i * step for i in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        ]

    def text(self, value: float) -> str:
        if not self.is_logit:
            return format_number(value, self.high - self.low)
        probability = 0.5 + math.tanh(value / 2) / 2
        return format_number(probability, 10 * (1 - probability))


def row_svg(
    forces: Sequence[tuple[str, float]],
    base: float,
    output: str,
    is_logit: bool,
    signs: Sequence[str],
) -> str:
    """Draw one row's labelled forces, given from the strongest, as arrows that meet."""
    raising = [force for force in reversed(forces) if force[1] > 0]
    lowering = [force for force in forces if force[1] < 0]
    up, down = sum(value for _, value in raising), sum(value for _, value in lowering)
    prediction, count = base + up + down, len(raising) + len(lowering)
    scale = Scale.around(base + down, base + up, is_logit)
    low, units = scale.low, 1000 / (scale.high - scale.low)
    shapes = [f'<path d="M0 42H1000" stroke="{MUTED}"/><g fill="{MUTED}" font-size="11">']
    for tick in scale.ticks():
        if 25 < (x := int((tick - low) * units)) < 975:
            shapes.append(f'<text x="{x}" y="38">{scale.text(tick)}</text>')
    at_base, at_end = int((base - low) * units), int((prediction - low) * units)
    shapes.append(
        f'</g><path d="M{at_base} 12v14m0 14v6M{at_end} 40v6" stroke="{DARK}"/>'
        f'<text x="{at_base}" y="10" fill="{MUTED}">base value {scale.text(base)}</text>'
        f'<text x="{at_end}" y="25" font-weight="bold" stroke="white" stroke-width="4" '
        f'paint-order="stroke">{escape(output)} {scale.text(prediction)}</text>'
    )
    labels, edge = [], (base + down - low) * units
    for slot, (label, value) in enumerate(raising + lowering):
        start, edge = int(edge), edge + abs(value) * units
        end, color = int(edge), signs[value < 0]
        tip = min(6, end - start) * (1 if value > 0 else -1)
        shapes.append(
            f'<path d="M{start - tip} 47H{end - tip}l{tip} 11l{-tip} 11H{start - tip}l{tip}-11z" '
            f'fill="{color}" stroke="white"/><path d="M{(start + end) // 2} 70'
            f'L{(1000 * slot + 500) // count} 90" stroke="{color}"/>'
        )
        labels.append(
            f'<div style="flex:1"><b style="color:{color}">{format_number(value, signed=True)}</b>'
            f"<br>{escape(label)}</div>"
        )
    return _FRAME.format(height=92, shapes="".join(shapes), style="", labels="".join(labels))


class Stack(NamedTuple):
    """Many rows' forces, in columns from left to right.

    Attributes:
        layers: The label, and the raising and the lowering colour, of each of m layers.
        raising: Each layer's positive part, (m, columns).
        lowering: Its negative part.
        base: The base values, (columns,).
        ticks: Labels under the plot, each at a fraction of its width.
        note: A caption.
    """

    layers: Sequence[tuple[str, str, str]]
    raising: Floats
    lowering: Floats
    base: Floats
    ticks: Sequence[tuple[float, str]]
    note: str


def stack_svg(stack: Stack, output: str, is_logit: bool) -> str:
    """Draw what raises the output above the base value, and what lowers it below."""
    tops, bottoms = stack.base + stack.raising.cumsum(0), stack.base + stack.lowering.cumsum(0)
    curves = np.vstack([stack.base, tops[-1] + bottoms[-1] - stack.base, tops, bottoms])
    scale = Scale.around(curves.min(), curves.max(), is_logit)
    units = (_BOTTOM - _TOP) / (scale.high - scale.low)
    edges = np.linspace(_LEFT, 1000, len(stack.base) + 1)[1:].tolist()
    steps = "".join(f"V%dH{edge:.1f}" for edge in edges)
    heights = (_BOTTOM - (curves - scale.low) * units).round().astype(int).tolist()
    base, prediction, *outlines = (f"M{_LEFT} {row[0]}" + steps % tuple(row) for row in heights)
    back = "".join(
        f"V{y}H{x:.1f}" for x, y in zip([*edges[-2::-1], _LEFT], heights[0][::-1], strict=True)
    )
    shapes, count = [], len(stack.layers)
    # Each layer is filled from the base value, so the outer ones are drawn first.
    for i, (label, *fills) in reversed([*enumerate(stack.layers)]):
        for outline, fill in zip(outlines[i::count], fills, strict=True):
            title = f"<title>{escape(label)}</title>"
            shapes.append(f'<path d="{outline}{back}z" fill="{fill}">{title}</path>')
    shapes.append(f'<path d="{base}" fill="none" stroke="white"/>')
    shapes.append(f'<path d="{prediction}" fill="none" stroke="{DARK}" stroke-width="1.5"/>')
    for tick in scale.ticks():
        y = int(_BOTTOM - (tick - scale.low) * units) + 4
        shapes.append(f'<text x="{_LEFT - 6}" y="{y}" text-anchor="end">{scale.text(tick)}</text>')
    for fraction, text in stack.ticks:
        x = int(_LEFT + fraction * (1000 - _LEFT))
        anchor = "end" if fraction > 0.9 else "middle"
        shapes.append(f'<text x="{x}" y="264" text-anchor="{anchor}">{escape(text)}</text>')
    key = [f'<span><b style="color:{DARK}">━</b> {escape(output)}</span>']
    key += [
        f'<span><b style="color:{fill}">■</b> {escape(label)}</span>'
        for label, fill, _ in stack.layers
    ]
    key.append(f'<div style="width:100%;color:{MUTED}">{escape(stack.note)}</div>')
    style = "flex-wrap:wrap;justify-content:center"
    return _FRAME.format(height=270, shapes="".join(shapes), style=style, labels="".join(key))
