import os
import subprocess
import sys
import zipfile
from pathlib import Path

import vesseltrace as vt

ROOT = Path(__file__).parents[1]
EXTRACTION_SCRIPT = """
import vesseltrace, vesseltrace_data
from npe2 import PluginManifest
from vesseltrace.cli import main
from vesseltrace.sample import get_sample_path
assert all("site" in path for path in (vesseltrace.__file__, str(get_sample_path())))
assert len(PluginManifest.from_distribution("vesseltrace").contributions.widgets) == 8
import sys; sys.argv = ["", "extract", str(get_sample_path() / "tile_1.ome.tif"), "--channel", "0", "--out", "out"]
main()
"""


def test_wheel_outside_the_checkout_extracts_the_sample(tmp_path):
    subprocess.check_call([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    subprocess.check_call(
        [sys.executable, "-c", EXTRACTION_SCRIPT], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    )
    assert vt.read_swc(tmp_path / "out" / "tile_1.swc").length > 1000
