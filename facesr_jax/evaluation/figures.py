"""Labelled pictures: comparison sheets, vote charts and the evidence behind a recognition."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from facesr_jax.io.files import PathLike, whole_file
from facesr_jax.io.names import composed

_SHOWN = 5
_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00"]
# Names are text: a dollar sign in one must not start a formula.
_PLAIN: Any = {"parse_math": False, "fontsize": 9}


def write_figure(path: PathLike, figure: Figure) -> None:
    """Write a figure as a whole PNG."""
    with whole_file(path) as file:
        figure.savefig(file, format="png", dpi=110, metadata={"Software": None})


def show_image(axes: Axes, image: np.ndarray, title: str = "") -> None:
    """Draw grey or colour pixels in [0, 1] as they are, with no smoothing."""
    axes.imshow(np.clip(image, 0, 1), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set_title(_printable(title), **_PLAIN)
    axes.set_axis_off()


def comparison_sheet(columns: Mapping[str, Any], *, inches: float = 1.4) -> Figure:
    """Return a sheet with a titled column for each method, and a row for each face."""
    last = list(columns.values())[-1]
    rows, aspect = len(last), np.clip(last[0].shape[0] / last[0].shape[1], 0.3, 3)
    figure = Figure(figsize=(inches * len(columns), inches * aspect * rows + 0.3))
    grid = figure.subplots(rows, len(columns), squeeze=False)
    figure.subplots_adjust(0.005, 0.005, 0.995, 1 - 0.3 / figure.get_figheight(), 0.03, 0.03)
    for column, (title, images) in zip(grid.T, columns.items(), strict=True):
        for row, (axes, image) in enumerate(zip(column, images, strict=True)):
            show_image(axes, np.asarray(image), "" if row else title)
    return figure


def vote_charts(scores: np.ndarray, identities: Sequence[str], truths: Sequence[str]) -> Figure:
    """Return a bar chart of every person's votes for each probe, with the true person marked."""
    across = min(len(scores), 3)
    down = -(-len(scores) // across)
    figure = Figure(figsize=(4 * across, 1.9 * down + 0.3), layout="constrained")
    for number, (votes, truth) in enumerate(zip(scores, truths, strict=True), 1):
        axes = figure.add_subplot(down, across, number)
        colours = [_COLOURS[1] if name == truth else _COLOURS[0] for name in identities]
        axes.bar(range(len(identities)), votes, color=colours)
        axes.set_xticks(range(len(identities)), map(_printable, identities), rotation=90, **_PLAIN)
        axes.set_title(f"Probe of {_printable(truth)}", **_PLAIN)
    figure.supylabel("Share of votes (true person in orange)", fontsize=9)
    return figure


def evidence_sheet(
    title: str, probe: np.ndarray, regions: np.ndarray, names: Sequence[str], faces: np.ndarray
) -> Figure:
    """Return a probe, who each region voted for, the vote chart and the best gallery faces.

    Args:
        title: The verdict.
        probe: The input.
        regions: Votes by row, column and person, with the people best first.
        names: The best people.
        faces: Each one's closest gallery face.
    """
    figure = Figure(figsize=(9, 5), layout="constrained")
    figure.suptitle(_printable(title, 90), parse_math=False)
    grid, names = figure.add_gridspec(2, _SHOWN), [_printable(name) for name in names[:_SHOWN]]
    show_image(figure.add_subplot(grid[0, 0]), probe, "Input")

    axes = figure.add_subplot(grid[0, 1])
    show_image(axes, probe, "Who each region chose")
    palette = mpl.colors.to_rgba_array([*_COLOURS, "#888888"])
    overlay = palette[regions.argmax(axis=-1).clip(max=_SHOWN)]
    overlay[..., 3] = 0.75 * np.sqrt(regions.max(axis=-1) / (regions.max() + 1e-12))
    axes.imshow(overlay, extent=axes.images[0].get_extent(), interpolation="nearest")

    axes = figure.add_subplot(grid[0, 2:])
    axes.barh(range(len(names)), regions.sum(axis=(0, 1))[: len(names)], color=_COLOURS)
    axes.set_yticks(range(len(names)), names, **_PLAIN)
    axes.invert_yaxis()
    axes.set_xlabel("Share of votes")
    for place, name in enumerate(names):
        show_image(figure.add_subplot(grid[1, place]), faces[place], name)
    return figure


def named_photograph(
    pixels: np.ndarray, boxes: Sequence[Sequence[float]], names: Sequence[str | None]
) -> Figure:
    """Return a photograph with a name, or the word unknown, under each box."""
    height, width = pixels.shape[:2]
    figure = Figure(figsize=np.maximum(12 * np.array([width, height]) / max(width, height), 1))
    axes = figure.add_axes((0, 0, 1, 1))
    shown = pixels[(slice(None, None, max(height, width) // 2000 + 1),) * 2].clip(0, 1)
    axes.imshow(shown, cmap="gray", vmin=0, vmax=1, extent=(0, width, height, 0))
    axes.set_axis_off()
    for (left, top, wide, tall), name in zip(boxes, names, strict=True):
        colour = _COLOURS[2] if name else _COLOURS[1]
        axes.add_patch(Rectangle((left, top), wide, tall, fill=False, color=colour, linewidth=2))
        place = np.clip([left, top + tall], 0, [width, 0.97 * height])
        label = {"color": "white", "va": "top", "bbox": {"color": colour, "pad": 1}} | _PLAIN
        axes.text(place[0], place[1], _printable(name or "unknown"), **label)
    return figure


def line_chart(lines: Mapping[str, tuple[Any, Any]], across: str, up: str) -> Figure:
    """Return labelled lines through points given as (x values, y values)."""
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel=across, ylabel=up)
    for name, points in lines.items():
        axes.plot(*points, marker=".", label=_printable(name))
    axes.legend()
    return figure


def _printable(text: str, most: int = 40) -> str:
    """Spell out characters that the fonts lack, and cut the middle from what would not fit."""
    fonts = [
        font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
        for family in mpl.rcParams["font.family"]
    ]

    def is_drawn(char: str) -> bool:
        return char == "\n" or any(font.get_char_index(ord(char)) for font in fonts)

    text = "".join(char if is_drawn(char) else ascii(char)[1:-1] for char in composed(text))
    return text if len(text) <= most else f"{text[: most // 2]}...{text[3 - most // 2 :]}"
