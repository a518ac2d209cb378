"""The synthetic mosaic that is bundled with the package."""

from pathlib import Path

import vesseltrace_data


def get_sample_path() -> Path:
    """Return the directory of the sample mosaic."""
    # importlib.resources returns no file system path if the package is installed twice.
    return Path(next(iter(vesseltrace_data.__path__)), "sample_data", "synthetic_tumour")
