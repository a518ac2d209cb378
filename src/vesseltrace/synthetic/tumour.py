"""A three-channel tumor stack: endothelium, tumor cells and a perfusion dye."""

from dataclasses import replace

import numpy as np

from ..graph.graph import Graph
from ..image.grid import Grid
from .deformations import add_lobes
from .growth import GrowthParameters, grow_network
from .imaging import ImagingParameters, simulate_image
from .phantoms import Phantom, make_phantom

CHANNEL_NAMES = ("endothelium", "tumour", "perfusion")
PERFUSED_FRACTION = 0.65
TUMOUR_GROWTH = GrowthParameters(min_radius=3.5, gap=0.5, contact_fraction=0.1, density=650)
BASE_IMAGING = ImagingParameters(
    photons=16, levels=64, read_noise=0, salt_and_pepper=0, background=0.02, clip_maximum=3.9
)
ENDOTHELIUM_IMAGING = replace(BASE_IMAGING, wall=1.8, patchiness=0.35, nuclei=1.0)
CELL_IMAGING = replace(BASE_IMAGING, wall=0, cell_density=4e5, cell_radius=6, cell_brightness=0.7, shading=0.3)


def make_tumour_phantom(seed: int, grid: Grid) -> tuple[np.ndarray, Phantom]:
    """Make a synthetic tumor on `grid`, in µm.

    Returns
    -------
    image : (3, Z, Y, X) ndarray of uint8
        The channels of `CHANNEL_NAMES`.
    phantom : Phantom
        That of the first channel. Its vessels have the node attribute ``perfused``.
    """
    rng = np.random.default_rng([4, seed])
    vessels = add_lobes(rng, grow_network(rng, grid.bounds, TUMOUR_GROWTH), amplitude=0.08)
    vessels = assign_random_perfusion(rng, vessels, PERFUSED_FRACTION)
    phantom = make_phantom(rng, grid, vessels, ENDOTHELIUM_IMAGING)
    cell_image = simulate_image(rng, vessels, grid, CELL_IMAGING, phantom.shifts)
    dye_image = simulate_dye_image(rng, phantom, leak=0.15)
    return np.stack([phantom.image, cell_image, dye_image]).astype(np.uint8), phantom


def assign_random_perfusion(rng: np.random.Generator, vessels: Graph, perfused_fraction: float) -> Graph:
    """Add the node attribute ``perfused``, which is true for about `perfused_fraction` of the vessels."""
    vessel_indices = vessels.attributes["vessel"].astype(int)
    is_perfused = (rng.random(vessel_indices.max(initial=0) + 1) < perfused_fraction)[vessel_indices]
    return Graph(vessels.positions, vessels.radii, vessels.edges, vessels.attributes | {"perfused": is_perfused})


def simulate_dye_image(
    rng: np.random.Generator, phantom: Phantom, leak: float = 0, bleed: float = 0, fading: float = BASE_IMAGING.fading
) -> np.ndarray:
    """Simulate the image of a dye in a phantom's perfused vessels.

    Parameters
    ----------
    rng : Generator
        The only source of randomness.
    phantom : Phantom
        Its vessels must have the node attribute ``perfused``.
    leak, fading : float, optional
        As in `ImagingParameters`.
    bleed : float, optional
        The fraction of the phantom's image that bleeds through into this channel.

    Returns
    -------
    (Z, Y, X) ndarray of uint16
    """
    vessels = phantom.vessels
    is_edge_perfused = vessels.attributes["perfused"][vessels.edges].all(axis=1)
    perfused_vessels = vessels.with_edges(vessels.edges[is_edge_perfused])
    imaging = replace(BASE_IMAGING, wall=0, lumen=1.2, leak=leak, fading=fading)
    dye_image = simulate_image(rng, perfused_vessels, phantom.grid, imaging, phantom.shifts)
    return dye_image + (bleed * phantom.image).astype(dye_image.dtype)
