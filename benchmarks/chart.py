"""A bar chart, as SVG."""

from collections.abc import Mapping

_WIDTH, _LEFT, _LONGEST, _ROW = 640, 150, 410, 32


def bars(title: str, values: Mapping[str, float]) -> str:
    """The first bar is the one to compare with, and is grey."""
    height = _ROW * (len(values) + 1) + 12
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LEFT}" y="22" font-weight="bold">{title}</text>',
    ]
    for row, (label, value) in enumerate(values.items(), 1):
        y, length = row * _ROW + 4, round(_LONGEST * value / max(values.values()))
        colour = "#999999" if row == 1 else "#2166ac"
        parts += [
            f'<text x="{_LEFT - 8}" y="{y + 17}" text-anchor="end">{label}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{length}" height="24" fill="{colour}"/>',
            f'<text x="{_LEFT + length + 8}" y="{y + 17}">{round(value, -2):,.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
