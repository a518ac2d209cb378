"""One 70 × 512 × 512 tile from image to graph, against the paper's network and against thresholding and thinning.

python benchmarks/speed.py [tile | i2i | angiogram]
"""

import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from scipy import ndimage
from skimage.filters import threshold_otsu
from skimage.morphology import skeletonize
from tables import Row, print_table
from timing import measure_seconds, run_command
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

import vesseltrace as vt
from vesseltrace.image.grid import split_into_blocks
from vesseltrace.io.formats.tiff import write_ome_tiff
from vesseltrace.networks.device import copy_for_inference, select_device, select_dtype
from vesseltrace.networks.i2i_3d import I2I3D
from vesseltrace.synthetic.angiograms import make_angiogram_phantom
from vesseltrace.synthetic.phantoms import PAPER_SPACING, make_standard_phantom

TILE_SHAPE = (70, 512, 512)
PAPER_WIDTH = 32
PAPER_LEVEL_COUNT = 5
PAPER_LSTM_UNITS = 20
MERKOW_SEGMENT_SHAPE = (48, 96, 96)
MATRIX_SIDE = 2048


def make_conv_block(input_width: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(input_width, PAPER_WIDTH, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(PAPER_WIDTH, PAPER_WIDTH, 3, padding=1),
        nn.ReLU(),
    )


class PaperNetwork(nn.Module):
    """Bates' shallow network: a U-Net on each plane, then a bidirectional ConvLSTM at full resolution."""

    def __init__(self) -> None:
        super().__init__()
        input_widths = [1, *[PAPER_WIDTH] * (PAPER_LEVEL_COUNT - 1)]
        self.encoder = nn.ModuleList(map(make_conv_block, input_widths))
        self.decoder = nn.ModuleList(make_conv_block(2 * PAPER_WIDTH) for _ in range(PAPER_LEVEL_COUNT - 1))
        self.gates = nn.ModuleList(
            nn.Conv2d(PAPER_WIDTH + PAPER_LSTM_UNITS, 4 * PAPER_LSTM_UNITS, 3, padding=1) for _ in range(2)
        )
        self.head = nn.Conv2d(2 * PAPER_LSTM_UNITS, 1, 1)

    def forward(self, image: Tensor) -> Tensor:
        features = [self._run_unet(plane[None, None]) for plane in image]
        forward_states = self._run_lstm(self.gates[0], features)
        backward_states = self._run_lstm(self.gates[1], features[::-1])[::-1]
        state_pairs = zip(forward_states, backward_states, strict=True)
        return torch.cat([self.head(torch.cat(pair, dim=1)).sigmoid() for pair in state_pairs])

    def _run_unet(self, features: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for level in self.encoder:
            features = level(F.max_pool2d(features, 2) if skips else features)
            skips.append(features)
        for level, skip in zip(self.decoder, skips[-2::-1], strict=True):
            features = level(torch.cat([F.interpolate(features, scale_factor=2), skip], dim=1))
        return features

    @staticmethod
    def _run_lstm(gates: nn.Module, planes: list[Tensor]) -> list[Tensor]:
        state = planes[0].new_zeros(1, PAPER_LSTM_UNITS, *planes[0].shape[2:])
        cell = state
        states = []
        for plane in planes:
            input_gate, forget_gate, output_gate, candidate = gates(torch.cat([plane, state], dim=1)).chunk(4, dim=1)
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
            state = output_gate.sigmoid() * cell.tanh()
            states.append(state)
        return states


def threshold_and_thin(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance map and the skeleton of the classical method."""
    smoothed = ndimage.gaussian_filter(image.astype(np.float32), (0.4, 2, 2))
    mask = np.stack([ndimage.binary_fill_holes(plane) for plane in smoothed > threshold_otsu(smoothed)])
    return ndimage.distance_transform_edt(mask, PAPER_SPACING), skeletonize(mask)


def print_times(times: Row) -> None:
    reference_seconds = next(iter(times.values()))
    rows = {name: {"seconds": seconds, "ratio": seconds / reference_seconds} for name, seconds in times.items()}
    device = select_device()
    print_table(f"{device}, {select_dtype(device)}, {torch.get_num_threads()} threads", rows)


@torch.no_grad()
def measure_throughput() -> Row:
    """Compare the network's arithmetic rate with that of a large matrix product of the same dtype."""
    network = copy_for_inference(vt.load_model("unet-convlstm").network)
    parameter = next(network.parameters())
    image = torch.rand(1, 1, *TILE_SHAPE).to(parameter)
    matrix = torch.rand(MATRIX_SIDE, MATRIX_SIDE).to(parameter)
    with FlopCounterMode(display=False) as counter:
        network(image)
    gflop = counter.get_total_flops() * 1e-9
    seconds = measure_seconds(lambda: network(image).flatten()[0].item(), 3)
    matrix_seconds = min(measure_seconds(lambda: (matrix @ matrix)[0, 0].item()) for _ in range(9))
    matrix_rate = 2e-9 * MATRIX_SIDE**3 / matrix_seconds
    return {"GFLOP": gflop, "seconds": seconds, "matrix GFLOP/s": matrix_rate, "ratio": gflop / seconds / matrix_rate}


def write_image(image: np.ndarray, spacing: tuple[float, float, float], path: Path) -> Path:
    write_ome_tiff(vt.Stack.from_arrays(path.name, [image], spacing, ("vessels",)), path)
    return path


def benchmark_tile(scratch_directory: Path) -> None:
    image = make_standard_phantom(20, TILE_SHAPE).image
    vt.extract(image[:8], PAPER_SPACING)
    times = {"vt.extract": measure_seconds(lambda: vt.extract(image, PAPER_SPACING), 5)}
    throughputs = {"default": measure_throughput()}
    if select_dtype(select_device()) != torch.float32:
        with mock.patch("torch.cpu.get_capabilities", dict):
            times["vt.extract without bfloat16"] = measure_seconds(lambda: vt.extract(image, PAPER_SPACING), 3)
            throughputs["without bfloat16"] = measure_throughput()
    image_path = write_image(image, PAPER_SPACING, scratch_directory / "tile.ome.tif")
    usages = [run_command("extract", image_path, "--out", scratch_directory / str(index)) for index in range(3)]
    times["vesseltrace extract"] = float(np.median([usage.seconds for usage in usages]))
    times["threshold and thinning"] = measure_seconds(lambda: threshold_and_thin(image))
    paper_network = PaperNetwork()
    pixels = torch.from_numpy(image.astype(np.float32) / image.max())
    with torch.no_grad():
        paper_network(pixels[:1])
        times["the paper's network alone"] = measure_seconds(lambda: paper_network(pixels))
    print_times(times)
    print_table("unet-convlstm alone", throughputs)
    print(f"The command's peak memory: {max(usage.peak_memory_gb for usage in usages):.2f} GB.")


def benchmark_i2i(scratch_directory: Path) -> None:
    """Compare with the published size, which gets the paper's segments with no overlap and no tracing."""
    image = make_standard_phantom(20, TILE_SHAPE).image
    published_network = copy_for_inference(I2I3D())
    vt.extract(image[:8], PAPER_SPACING, "i2i-3d")
    times = {"vt.extract with i2i-3d": measure_seconds(lambda: vt.extract(image, PAPER_SPACING, "i2i-3d"), 3)}
    pixels = torch.from_numpy(image.astype(np.float32) / image.max()).to(next(published_network.parameters()))

    def run_published_network() -> None:
        for region in split_into_blocks(TILE_SHAPE, MERKOW_SEGMENT_SHAPE, (8, 8, 8)):
            published_network(pixels[None, None, *region]).cpu()

    with torch.inference_mode():
        times["the published size, network alone"] = measure_seconds(run_published_network)
    print_times(times)


def benchmark_angiogram(scratch_directory: Path) -> None:
    image = np.pad(make_angiogram_phantom(0, (128, 128, 128)).image, [(0, 384)] * 3, "symmetric")
    image_path = write_image(image, (700.0, 700.0, 700.0), scratch_directory / "scan.ome.tif")
    usage = run_command("extract", image_path, "--model", "i2i-3d", "--out", scratch_directory / "scan")
    print(f"A 512³ angiogram: {usage.seconds:.0f} s, {usage.peak_memory_gb:.2f} GB.")


BENCHMARKS = {"tile": benchmark_tile, "i2i": benchmark_i2i, "angiogram": benchmark_angiogram}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_name:
        BENCHMARKS[sys.argv[1] if sys.argv[1:] else "tile"](Path(scratch_name))
