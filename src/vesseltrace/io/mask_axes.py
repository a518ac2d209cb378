"""The axis order of a mask that accompanies an image."""

import re


def remove_channel_axis(axes: str | None) -> str | None:
    """Return `axes` without the channel axis and its size: "ZYX" for "ZC2YX"."""
    return axes and re.sub(r"C[\s=:\d]*", "", axes, flags=re.IGNORECASE)
