"""Draws CPU per call, as a multiple of the bare proxy's, on a log scale."""

from __future__ import annotations

import math
from html import escape
from statistics import median

from benchmarks.gateway.setups import BARE, bare_for
from benchmarks.gateway.subject import Subject, ratios

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 760, 312, 700, 64, 26
_TITLE = "CPU per call, as a multiple of a bare aiohttp proxy's"
# A page's theme need not be the system's, so the chart brings its own background in both.
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328; dominant-baseline: central }
.title { font-size: 15px; font-weight: 600 } .note { fill: #59636e; font-size: 12px }
.ground { fill: #ffffff } .grid { stroke: #d1d9e0 }
.bare { color: #6e7781 } .gateway { color: #0969da } .peer { color: #bc4c00 }
circle { fill: currentColor } .range { stroke: currentColor; stroke-width: 2 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 } .ground { fill: #0d1117 } .grid { stroke: #3d444d }
  .bare { color: #9198a1 } .gateway { color: #4493f8 } .peer { color: #f0883e }
}
"""


def draw(subjects: list[Subject]) -> str:
    """Shows the setups that differ in the program or the route, but not those that add work."""
    cpu_us = {subject.setup: subject.cpu_us for subject in subjects}
    rows = [
        (setup, multiples)
        for setup, own in cpu_us.items()
        if not (setup.tools or setup.commit or setup.kilobytes > 1)
        and (setup.kind != "bare" or setup.connections == BARE.connections)
        and (multiples := [m for m in ratios(own, cpu_us[bare_for(setup, uvloop=False)]) if m])
    ]
    rows.sort(key=lambda row: median(row[1]))
    everything = [1, 2, *(multiple for _, multiples in rows for multiple in multiples)]
    low, high = min(everything) / 1.15, max(everything) * 1.1
    bottom = _TOP + _ROW * len(rows)

    def x(multiple: float) -> int:
        return round(_LEFT + (_RIGHT - _LEFT) * math.log(multiple / low, high / low))

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" '
        f'viewBox="0 0 {_WIDTH} {bottom + 36}" role="img">',
        f"<title>{_TITLE}</title><style>{_STYLE}</style>",
        '<rect class="ground" width="100%" height="100%" rx="6"/>',
        _text(16, 22, _TITLE, "title"),
        _text(16, 43, "Log scale; less is better. The median of the rounds, and their range."),
    ]
    for tick in (step * 10**power for power in range(4) for step in (1, 2, 5)):
        if tick <= high:
            parts.append(f'<path class="grid" d="M{x(tick)} {_TOP}V{bottom}"/>')
            parts.append(_text(x(tick), bottom + 14, f"{tick}×", anchor="middle"))
    for number, (setup, multiples) in enumerate(rows):
        y, middle = _TOP + _ROW * number + _ROW // 2, median(multiples)
        label = f"MAF: {setup.title}" if setup.kind == "gateway" else setup.title
        parts += [
            _text(_LEFT - 8, y, label, "label", "end"),
            f'<g class="{setup.kind}"><circle cx="{x(middle)}" cy="{y}" r="5"/>'
            f'<path class="range" d="M{x(min(multiples))} {y}H{x(max(multiples))}"/></g>',
            _text(x(max(multiples)) + 10, y, f"{middle:.{1 if middle < 10 else 0}f}×", "label"),
        ]
    return "\n".join([*parts, "</svg>\n"])


def _text(x: int, y: int, words: str, style: str = "note", anchor: str = "start") -> str:
    return f'<text class="{style}" x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'
