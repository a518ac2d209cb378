"""Precision-recall plots of vessel walls."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from ..errors import InputError
from ..metrics.walls import WallCounts, compute_precision_recall, wall_scores
from ..utils.files import atomic_write

PLOT_FORMATS = ("png", "svg", "pdf")


def get_plot_format(path: str | Path) -> str:
    """Return the format in `PLOT_FORMATS` that matches the suffix of `path`, or raise `InputError`."""
    plot_format = Path(path).suffix[1:].lower()
    if plot_format not in PLOT_FORMATS:
        raise InputError(f"A plot's name must end in one of {', '.join(PLOT_FORMATS)}, got {Path(path).name}.")
    return plot_format


def plot_walls(methods: Mapping[str, Sequence[WallCounts]], path: str | Path) -> None:
    """Plot the precision-recall curve of the walls for each method, and save the figure.

    Parameters
    ----------
    methods : mapping of str to sequence of WallCounts
        For each method's name, the ``walls`` of its `evaluate` results, one for each volume. A curve pools the
        volumes, and its legend states the name and ``wall_ods``.
    path : str or Path
        The file to write or replace. Its suffix selects the format: .png, .svg or .pdf.

    Raises
    ------
    InputError
        If the suffix of `path` is not supported, or the file can't be written.

    See Also
    --------
    wall_scores : The scores of one curve.

    Examples
    --------
    >>> evaluation = vt.evaluate(extraction, true_mask, walls=True)
    >>> vt.plot_walls({"my model": [evaluation.walls]}, "walls.png")
    """
    figure = Figure((5, 5), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "recall", "ylabel": "precision", "xlim": (0, 1), "ylim": (0, 1)})
    lines = []
    labels = []
    for name, wall_counts in methods.items():
        precision, recall = compute_precision_recall(wall_counts)
        lines.extend(axes.plot(recall[recall > 0], precision[recall > 0], ".-"))
        labels.append(f"{name}, ODS {wall_scores(wall_counts)['wall_ods']:.3f}")
    for text in axes.legend(lines, labels, loc="lower left").get_texts():
        text.set_parse_math(False)  # a method's name may contain $
    axes.grid(alpha=0.3)
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, format=get_plot_format(path), dpi=120)
