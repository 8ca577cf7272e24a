"""The results as an SVG picture: wait against pod-hours."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from html import escape

from headroom.simulation.comparison import OURS, Result

_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 560, 50, 380
_SHORTEST_WAIT = 0.1
_OPENING = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 440" font-family="sans-serif">'
_COLOURS = ("#0b6e4f", "#b3261e", "#b26a00", "#6a4fb3", "#1f6feb")


def plot(results: Sequence[Result], *, title: str, targets: Mapping[str, float]) -> str:
    """The SVG text of the picture. Of several queues it has the worst, scaled to the shortest target."""
    target_wait = min(targets.values())
    results = [replace(each, p95_wait_seconds=each.share_of(targets) * target_wait) for each in results]
    title += ": the worst queue, scaled to the shortest target" * (len(targets) > 1)
    step = _round_step(max(each.pod_hours for each in results) / 5)
    widest = step * (max(each.pod_hours for each in results) // step + 1)
    waits = [
        max(_SHORTEST_WAIT, wait) for wait in (target_wait, *(each.p95_wait_seconds for each in results))
    ]
    low, high = math.floor(math.log10(min(waits))), math.floor(math.log10(max(waits))) + 1

    def x(pod_hours: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * pod_hours / widest

    def y(wait: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (math.log10(max(wait, _SHORTEST_WAIT)) - low) / (high - low)

    parts = [_text(_LEFT, 28, title, 'font-weight="bold"')]
    for power in range(low, high + 1):
        parts += [
            _rule(y(10**power), "#ddd"),
            _text(_LEFT - 8, y(10**power) + 4, f"{10**power:g}", 'text-anchor="end"'),
        ]
    for tick in range(round(widest / step) + 1):
        parts.append(_text(x(tick * step), _BOTTOM + 20, f"{tick * step:g}", 'text-anchor="middle"'))
    parts += [
        _text((_LEFT + _RIGHT) / 2, _BOTTOM + 44, "pod-hours", 'text-anchor="middle"'),
        _text(
            -(_TOP + _BOTTOM) / 2, 20, "p95 wait in seconds", 'text-anchor="middle" transform="rotate(-90)"'
        ),
        _rule(y(target_wait), "#555", 'stroke-dasharray="5 4"'),
        _text(_LEFT + 4, y(target_wait) - 6, f"target: {target_wait:g} s", 'fill="#555"'),
    ]
    # Ours is drawn last, to lie on top.
    for number, (result, colour) in reversed(list(enumerate(zip(results, _COLOURS, strict=False), 1))):
        row = _TOP + 44 * number - 30
        weight = 'font-weight="bold"' if result.policy == OURS else ""
        parts += [
            _marker(x(result.pod_hours), y(result.p95_wait_seconds), number, colour),
            _marker(_RIGHT + 36, row, number, colour),
            _text(_RIGHT + 54, row, result.policy, weight),
            _text(_RIGHT + 54, row + 16, result.setting, 'fill="#555"'),
        ]
    return "\n".join([_OPENING, '<rect width="800" height="440" fill="white"/>', *parts, "</svg>\n"])


def _round_step(least: float) -> float:
    unit = 10.0 ** math.floor(math.log10(max(least, 0.001)))
    return next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)


def _text(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="13" {attributes}>{escape(text)}</text>'


def _rule(y: float, colour: str, attributes: str = "") -> str:
    return f'<path d="M{_LEFT} {y:.1f}H{_RIGHT}" stroke="{colour}" {attributes}/>'


def _marker(x: float, y: float, number: int, colour: str) -> str:
    circle = f'<circle cx="{x:.1f}" cy="{y:.1f}" r="9" fill="{colour}" stroke="white"/>'
    return circle + _text(x, y + 4, str(number), 'text-anchor="middle" fill="white"')
