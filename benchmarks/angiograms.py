"""Dice on real angiograms, beside that of Otsu's threshold.

python benchmarks/angiograms.py DATA_DIRECTORY [MODEL]

DATA_DIRECTORY holds validation/topbrain and angiography. Only some of the vessels are labelled, so voxels further than
5 voxels from a label are ignored.
"""

import sys
from pathlib import Path

from merkow import AORTA_SPACINGS_UM, LABEL_MARGIN_VOXELS, LabeledScan, compute_otsu_masks, read_labeled_scan
from tables import Row, print_table

import vesseltrace as vt
from vesseltrace.metrics.masks import compute_dice, dilate_mask
from vesseltrace.networks.model import Model

HEAD_SCAN_NAMES = ("mr_005", "mr_015", "ct_005", "ct_015")
HEAD_SPACING_UM = (900.0, 900.0, 900.0)


def score_scan(model: Model, scan: LabeledScan) -> Row:
    """Score `model` and Otsu's threshold near the labels of `scan`."""
    is_scored = dilate_mask(scan.mask, LABEL_MARGIN_VOXELS)
    predicted = (vt.extract(scan.image, scan.spacing, model).vessel[:] > 0.5) & is_scored
    true_positive_count = (predicted & scan.mask).sum()
    scores = {
        "Dice": compute_dice(predicted, scan.mask),
        "precision": true_positive_count / max(predicted.sum(), 1),
        "recall": true_positive_count / scan.mask.sum(),
    }
    for name, otsu_mask in compute_otsu_masks(scan, LABEL_MARGIN_VOXELS).items():
        scores[name] = compute_dice(otsu_mask & is_scored, scan.mask)
    return scores


def run_benchmark(data_directory: Path, model: Model) -> None:
    spacings = {data_directory / "validation/topbrain" / f"{name}.nii.gz": HEAD_SPACING_UM for name in HEAD_SCAN_NAMES}
    spacings |= {data_directory / "angiography" / name: spacing for name, spacing in AORTA_SPACINGS_UM.items()}
    rows = {path.name: score_scan(model, read_labeled_scan(path, spacing)) for path, spacing in spacings.items()}
    print_table(f"{model.card.name}, within {LABEL_MARGIN_VOXELS} voxels", rows)


if __name__ == "__main__":
    run_benchmark(Path(sys.argv[1]), vt.load_model(sys.argv[2] if sys.argv[2:] else "i2i-3d"))
