"""The vesselNN stacks (Teikari et al. 2016), whose files carry no voxel size.

python benchmarks/vesselnn.py LABELLED_DIRECTORY

That writes voxel_sizes.csv, which `vesseltrace train` needs beside them.
"""

import sys
from pathlib import Path

from vesseltrace.training.annotation import Annotation
from vesseltrace.training.datasets import read_labeled_directory

# (z, y, x) in µm, from the data set's paper. That of santos2015_lowContrastVessels is assumed.
VOXEL_SIZES_UM = {
    "burgess2014_bbbDisruption": (5.0, 0.994, 0.994),
    "burgess2014_lowerRes_hiSNR": (5.0, 1.59, 1.59),
    "burgess2014_noisySparseVessels": (5.0, 0.994, 0.994),
    "poon2015_BBB_Leakage": (5.0, 0.994, 0.994),
    "poon2015_BBB_noLeakage": (5.0, 0.994, 0.994),
    "poon2015_mixedSize1": (5.0, 0.994, 0.994),
    "santos2015_lowContrastVessels": (5.0, 0.621, 0.621),
    "santos2015_tumor": (5.0, 0.621, 0.621),
}


def read_vesselnn(directory: Path) -> list[Annotation]:
    """Read the labelled stacks in `directory`, with their published voxel sizes."""
    return read_labeled_directory(directory, spacing=VOXEL_SIZES_UM)


def write_voxel_sizes(directory: Path) -> None:
    """Write voxel_sizes.csv for the stacks in `directory`."""
    rows = [",".join(map(str, (stack.name, *VOXEL_SIZES_UM[stack.name]))) for stack in read_vesselnn(directory)]
    (directory / "voxel_sizes.csv").write_text("\n".join(["file,z,y,x", *rows, ""]), "utf-8")


if __name__ == "__main__":
    write_voxel_sizes(Path(sys.argv[1]))
