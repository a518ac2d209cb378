"""The `evaluate` command."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..errors import InputError
from ..project.outcomes import Outcome, run_isolated
from .options import AxesOption, InputUnitsOption, SpacingOption, VesselChannelOption


def evaluate_pairs(
    paths: Annotated[list[Path], Argument(metavar="RESULT TRUTH...", help="Pairs of SWC files or masks.")],
    model: Annotated[str | None, Option(help="Each RESULT is an image: trace it with this model first.")] = None,
    channel: VesselChannelOption = None,
    spacing: SpacingOption = None,
    axes: AxesOption = None,
    units: InputUnitsOption = None,
    tolerance: Annotated[float | None, Option(help="The maximum matching distance in µm: 5, or 2000 for CT.")] = None,
    is_partial: Annotated[
        bool, Option("--partial", help="TRUTH is partially labeled: score only near its vessels.")
    ] = False,
    walls: Annotated[bool, Option("--walls", help="Score the walls too.")] = False,
    foreground: Annotated[str | None, Option(metavar="VALUES", help="The values of TRUTH that are vessel.")] = None,
    result_foreground: Annotated[
        str | None, Option(metavar="VALUES", help="The values of RESULT that are vessel.")
    ] = None,
    ignore_positions: Annotated[
        bool, Option("--ignore-positions", help="Ignore the origins and orientations that the files state.")
    ] = False,
    plot_path: Annotated[
        Path | None, Option("--plot", metavar="FILE", help="Plot the walls' precision and recall.")
    ] = None,
) -> Iterator[Outcome]:
    """Score tracings, masks or a model against the truth."""
    import rich

    from ..figures.wall_plot import plot_walls
    from ..metrics.files import Comparison
    from ..metrics.score_table import make_score_table

    if len(paths) % 2:
        raise InputError("Give the files in pairs: a result, then its truth.")
    if plot_path:
        _validate_plot_path(plot_path)
    comparison = Comparison(
        spacing=spacing,
        units=units,
        model=model,
        channel=channel,
        tolerance=tolerance,
        partial=is_partial,
        walls=walls or plot_path is not None,
        foreground=foreground,
        result_foreground=result_foreground,
        ignore_positions=ignore_positions,
        axes=axes,
    )
    path_pairs = zip(paths[::2], paths[1::2], strict=True)
    evaluations = {}
    for pair_number, (result_path, truth_path) in enumerate(path_pairs, start=1):
        evaluation = run_isolated(result_path, partial(comparison, result_path, truth_path))
        if isinstance(evaluation, InputError):
            yield evaluation
        else:
            evaluations[f"{pair_number}. {result_path.name}"] = evaluation
    if not evaluations:
        return
    for path, channel_label in comparison.channel_labels.items():
        print(f"{path}: vessels in {channel_label}", file=sys.stderr)  # stdout is only for the table
    rich.print(make_score_table(evaluations))
    if plot_path:
        wall_counts = [evaluation.walls for evaluation in evaluations.values() if evaluation.walls]
        plot_walls({model or "result": wall_counts}, plot_path)


def _validate_plot_path(plot_path: Path) -> None:
    """Raise `InputError` if `plot_path` has an unsupported suffix or exists."""
    from ..figures.wall_plot import get_plot_format

    get_plot_format(plot_path)
    if plot_path.exists():
        raise InputError(f"{plot_path} already exists. Choose another name.")
