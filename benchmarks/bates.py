"""Tables I to IV and figure 7 of Bates et al. 2017, on synthetic vessels.

python benchmarks/bates.py OUTPUT_DIRECTORY

The models, their checkpoints and the figure are written to OUTPUT_DIRECTORY.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from parallel_training import count_parameters, format_run_name, train_models
from tables import Row, average_rows, print_table

from vesseltrace.graph.graph import Graph
from vesseltrace.graph.regions import split_at_box
from vesseltrace.image.grid import Grid
from vesseltrace.metrics.centerlines import score_centerlines, score_topology
from vesseltrace.metrics.masks import compute_dice
from vesseltrace.networks.inference import predict_maps
from vesseltrace.networks.model import Model
from vesseltrace.settings import Recipe
from vesseltrace.synthetic.phantoms import PAPER_SPACING, Phantom, make_packed_phantom
from vesseltrace.training.paper_plans import TARGETS, compute_true_mask, trace_thresholded_map

STEP_COUNT = 4000
PHANTOM_COUNT = 4
PHANTOM_GRID = Grid((40, 512, 512), PAPER_SPACING)
FIGURE_REGION = (slice(16, 23), slice(0, 360), slice(0, 360))
RECIPE_NAMES = {
    "U-2D": "u-2d",
    "U-2D+CLSTM (D)": "u-2d-clstm-deep",
    "U-2D+CLSTM (S)": "u-2d-clstm-shallow",
    "CLSTM": "clstm",
    "U-3D": "u-3d",
}
DEEP_RUN = "U-2D+CLSTM (D)"
DEEP_MASK_RUN = f"{DEEP_RUN} on masks"
MASK_RECIPES = {
    f"{run_name} on masks": Recipe(recipe_name, STEP_COUNT, target="mask")
    for run_name, recipe_name in RECIPE_NAMES.items()
    if "(S)" not in run_name
}
SKELETON_RECIPES = {run_name: Recipe(recipe_name, STEP_COUNT) for run_name, recipe_name in RECIPE_NAMES.items()}
VARIANT_RECIPES = {
    "one direction": replace(SKELETON_RECIPES[DEEP_RUN], one_way=True),
    "cross-entropy": replace(SKELETON_RECIPES[DEEP_RUN], loss="cross-entropy"),
    "Dice loss": replace(SKELETON_RECIPES[DEEP_RUN], loss="dice"),
    "split training": replace(SKELETON_RECIPES[DEEP_RUN], split=True),
}
RECIPES = MASK_RECIPES | SKELETON_RECIPES | VARIANT_RECIPES
SKELETON_COLUMNS = ("skeleton_error_um", "coverage", "f1")
TABLES = {
    "I": (list(MASK_RECIPES), ("dice", "weights")),
    "II": (list(SKELETON_RECIPES), (*SKELETON_COLUMNS, "node_distance_um", "weights")),
    "III, IV and split": ([DEEP_RUN, *VARIANT_RECIPES], (*SKELETON_COLUMNS, "threshold")),
    "figure 7": ([DEEP_MASK_RUN, DEEP_RUN], (*SKELETON_COLUMNS, "junction_precision", "loop_error")),
}


def score_model(model: Model, recipe: Recipe, phantom: Phantom) -> tuple[Graph, Row]:
    """Trace the map that `recipe` trained, and score the graph and the vessel map."""
    maps = predict_maps(model, [phantom.image], phantom.grid)
    graph = trace_thresholded_map(maps, TARGETS[recipe.target or "skeleton"])
    scores = score_centerlines(graph, phantom.graph) | score_topology(graph, phantom.graph)
    scores["dice"] = compute_dice(np.asarray(maps.vessel) > 127, compute_true_mask(model, phantom))
    scores["weights"] = count_parameters(model)
    scores["threshold"] = model.card.training["threshold"]
    return graph, scores


def draw_graphs(phantom: Phantom, graphs: dict[str, Graph], figure_path: Path) -> None:
    """Draw each graph over the mean projection of `FIGURE_REGION`."""
    figure = Figure((12, 4.3), layout="constrained")
    box = phantom.grid.crop(FIGURE_REGION).bounds
    for axes, (title, graph) in zip(figure.subplots(1, len(graphs)), graphs.items(), strict=True):
        visible_graph, _ = split_at_box(graph, box)
        lines_xy = visible_graph.positions[visible_graph.edges][..., [2, 1]]
        axes.imshow(phantom.image[FIGURE_REGION].mean(axis=0), "gray", extent=(*box[:, 2], *box[::-1, 1]))
        axes.add_collection(LineCollection(list(lines_xy), color="orange"))
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(figure_path, dpi=90)


def run_benchmark(output_directory: Path) -> None:
    models = train_models(RECIPES, output_directory)
    phantoms = [make_packed_phantom(np.random.default_rng([7, seed]), PHANTOM_GRID) for seed in range(PHANTOM_COUNT)]
    first_graphs = {}
    mean_scores = {}
    for run_name, model in models.items():
        graphs, scores = zip(*(score_model(model, RECIPES[run_name], phantom) for phantom in phantoms), strict=True)
        first_graphs[run_name] = graphs[0]
        mean_scores[run_name] = average_rows(scores)
    for title, (run_names, columns) in TABLES.items():
        rows = {}
        for run_name in run_names:
            label = format_run_name(run_name, models[run_name])
            rows[label] = {column: mean_scores[run_name][column] for column in columns}
        print_table(title, rows)
    panels = {
        "trained on masks": first_graphs[DEEP_MASK_RUN],
        "truth": phantoms[0].graph,
        "trained on skeletons": first_graphs[DEEP_RUN],
    }
    draw_graphs(phantoms[0], panels, output_directory / "touching-vessels.jpg")


if __name__ == "__main__":
    run_benchmark(Path(sys.argv[1]))
