"""The cluster palette and the theme's colors."""

from functools import cache
from numbers import Integral

import numpy as np

from covey.runtime.arrays import FloatArray

TEXT_COLOR = "#1f2933"
MUTED_COLOR = "#616e7c"
BORDER_COLOR = "#c3cad2"
GRID_COLOR = "#eceff2"
PANEL_COLOR = "#f5f6f8"
UNASSIGNED_COLOR = "#a3a9b0"
NEUTRAL_COLOR = "#62778c"  # for marks that belong to no cluster
WHITE = "#ffffff"

# Light enough at both ends for TEXT_COLOR to be legible on every cell.
DIVERGING_SCALE = [
    [0, "#4a94d1"],
    [0.25, "#a6c8e6"],
    [0.5, "#f7f7f5"],
    [0.75, "#f3b9a3"],
    [1, "#e8704f"],
]
SEQUENTIAL_SCALE = [[0, "#f7f7f5"], [0.5, "#a6c8e6"], [1, "#4a94d1"]]

# Six of Okabe and Ito's colors for color-blind readers, then two of Paul Tol's.
_BASE_PALETTE = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#332288",
    "#882255",
)
_EXTENDED_PALETTE_SIZE = 128


def cluster_color(label: int) -> str:
    """Return the color, as "#rrggbb", that every figure uses for `label`. Label -1 is gray."""
    if not isinstance(label, Integral) or label < -1:
        raise ValueError(f"label={label!r}, but it must be an integer of at least -1.")
    if label == -1:
        return UNASSIGNED_COLOR
    if label < len(_BASE_PALETTE):
        return _BASE_PALETTE[label]
    if label < _EXTENDED_PALETTE_SIZE:
        return _build_extended_palette()[label]
    # An odd multiplier permutes the 21-bit integers. Seven bits per channel exclude white.
    bits = int(label) * 1_296_121 % 2**21
    return "#" + "".join(f"{48 + (bits >> shift & 127) * 4 // 3:02x}" for shift in (0, 7, 14))


def to_rgba(color: str, opacity: float) -> str:
    """Convert the "#rrggbb" `color` and `opacity` to a CSS "rgba(...)" string."""
    red, green, blue = bytes.fromhex(color[1:])
    return f"rgba({red},{green},{blue},{opacity})"


@cache
def _build_extended_palette() -> list[str]:
    """Extend the palette by farthest-point sampling in CIELAB, at moderate lightness and chroma."""
    steps = np.arange(2, 256, 12, dtype=np.uint8)
    candidates = np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(-1, 3)
    lab = _convert_to_lab(candidates)
    lightness, chroma = lab[:, 0], np.hypot(lab[:, 1], lab[:, 2])
    is_moderate = (lightness > 32) & (lightness < 80) & (chroma > 22) & (chroma < 68)
    candidates, lab = candidates[is_moderate], lab[is_moderate]

    used_lab = _convert_to_lab(
        np.array([list(bytes.fromhex(color[1:])) for color in (*_BASE_PALETTE, UNASSIGNED_COLOR)])
    )
    squared_distances = np.square(lab[:, None] - used_lab).sum(axis=2).min(axis=1)
    colors = list(_BASE_PALETTE)
    while len(colors) < _EXTENDED_PALETTE_SIZE:
        farthest = squared_distances.argmax()
        colors.append(f"#{candidates[farthest].tobytes().hex()}")
        squared_distances = np.minimum(
            squared_distances, np.square(lab - lab[farthest]).sum(axis=1)
        )
    return colors


def _convert_to_lab(rgb: np.ndarray) -> FloatArray:
    """Return approximate CIELAB coordinates, accurate enough to rank mid-tone distances."""
    to_xyz = [[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]]
    x, y, z = np.cbrt(np.array(to_xyz) @ ((rgb.T / 255) ** 2.2))
    return np.column_stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])
