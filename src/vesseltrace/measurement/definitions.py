"""The definition of each measurement, for the tooltips and the report. A test checks docs/measurements.md for them."""

import math

SEGMENT_DEFINITIONS = {
    "length_um": "the centerline length between two junctions or ends",
    "mean_diameter_um": "the mean diameter outside junctions, without the microscope's blur",
    "min_diameter_um": "the minimum diameter outside junctions",
    "max_diameter_um": "the maximum diameter outside junctions",
    "length_to_diameter": "the length divided by the mean diameter",
    "chord_to_length": "the straight distance between the ends divided by the length: 1 is straight, 0 a closed loop",
    "sum_of_angles_deg": "the total turning angle, sampled at intervals of one diameter and at least 12 voxels",
    "sum_of_angles_deg_per_um": "the sum of angles divided by the length",
    "volume_um3": "the volume of a round tube with the traced radii, inside the tissue and outside wider vessels",
    "surface_um2": "the surface area of that tube",
    **{
        f"{endpoint}_{axis}_um": f"the position of the {endpoint}, relative to the center of the stack's first voxel"
        for endpoint in ("start", "end")
        for axis in "zyx"
    },
    "blind_end": "whether it ends inside the tissue, over its radius plus about two voxels from the border",
    "cut_by_border": "whether it leaves the measured tissue, so that its full length is unknown",
    "perfused": "whether its dye level reaches the threshold, unless you set it; empty without a dye channel",
    "dye_level": "the background-subtracted dye intensity, normalized to 1 for well filled vessels at the same depth",
    "overruled": "whether you set its perfusion by hand",
}
SUMMARY_DEFINITIONS = {
    "length_um": "the total centerline length",
    "segments": "the number of unbranched paths between junctions and ends",
    "junctions": "the number of points where three or more segments meet",
    "blind_ends": "the number of ends that are not at the border",
    "loops": "the number of independent loops: segments that could be removed without disconnecting the network",
    "pieces": "the number of connected components",
    "tissue_volume_mm3": "the volume of the measured region, including its vessels",
    "length_density_mm_per_mm3": "the total length divided by the tissue volume",
    "volume_um3": "the total volume of the tubes inside the tissue",
    "volume_fraction": "the vessel volume divided by the tissue volume",
    "surface_um2": "the total surface area of the tubes inside the tissue",
    "mean_diameter_um": "the mean of the segments' diameters, weighted by length",
    "median_segment_length_um": "the median length of the segments that the border does not cut",
    "chord_to_length": "the sum of the chords divided by the total length",
    "sum_of_angles_deg_per_um": "the sum of all turning angles divided by the total length",
    "perfused_length_fraction": "the fraction of the length that is perfused",
    "perfused_count_fraction": "the fraction of the segments that are perfused",
    "mean_distance_to_vessel_um": "the mean distance from extravascular tissue to the nearest vessel surface",
    "p95_distance_to_vessel_um": "the 95th percentile of the distance to the nearest vessel surface",
    "mean_distance_to_perfused_um": "the mean distance from that tissue to the nearest perfused vessel surface",
    "p95_distance_to_perfused_um": "the 95th percentile of the distance to the nearest perfused vessel surface",
}
# A suffix precedes the shorter suffixes that it ends with.
UNIT_SYMBOLS = {
    "deg_per_um": "°/µm",
    "mm_per_mm3": "mm/mm³",
    "um": "µm",
    "um2": "µm²",
    "um3": "µm³",
    "mm3": "mm³",
    "deg": "°",
}
MISSING_VALUE_TEXT = "–"
VALUE_TEXTS = {"True": "yes", "False": "no", "<NA>": MISSING_VALUE_TEXT}


def format_column_name(name: str) -> str:
    """Format a measurement's name for display: "length, µm" for ``length_um``."""
    unit = next((suffix for suffix in UNIT_SYMBOLS if name.endswith(f"_{suffix}")), "")
    label = name.removesuffix(f"_{unit}").replace("_", " ").replace("p95", "95th percentile of")
    if not unit:
        return label
    return f"{label}, {UNIT_SYMBOLS[unit]}"


def format_value(value: object) -> str:
    """Format a value for display, with four significant digits, and a dash if it is missing."""
    if not isinstance(value, float):
        return VALUE_TEXTS.get(str(value), str(value))
    if math.isnan(value):
        return MISSING_VALUE_TEXT
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.4g}"
