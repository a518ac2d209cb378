import sys

import numpy as np
import pytest
from helpers.shapes import SPACING, write_mosaic

from vesseltrace.cli import main
from vesseltrace.synthetic.phantoms import make_standard_phantom

# Importing triton crashes after Mesa has rendered a window. Only tests, not the package, make torch import it.
sys.modules["triton"] = None


def pytest_configure(config):
    config.addinivalue_line("markers", "full_window: the window has napari's layer docks and stylesheet")
    config.addinivalue_line("markers", "accuracy: the module's networks run in float32 on every processor")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Redirect the home directory, which is the fallback location of projects, so that tests do not modify it."""
    directory = tmp_path_factory.mktemp("home")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(directory))
    return directory


@pytest.fixture(scope="module", autouse=True)
def accuracy_precision(request):
    """Run the modules marked `accuracy` in float32, so that their results are the same on every processor."""
    with pytest.MonkeyPatch.context() as patch:
        if request.node.get_closest_marker("accuracy"):
            patch.setattr("torch.cpu.get_capabilities", dict)
        yield


@pytest.fixture(scope="session")
def tumour():
    return make_standard_phantom(102, (14, 370, 370), SPACING)


@pytest.fixture
def tiles(tmp_path, tumour):
    """A directory with the tumour as 2 × 2 tiles, and a second channel."""
    write_mosaic(tmp_path / "tumour", np.stack([tumour.image, tumour.image[::-1]]).astype(np.uint8), 200, 170)
    return tmp_path / "tumour"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command line, with _ for a space within an argument. Return its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command_line(command_line):
        monkeypatch.setattr(
            sys, "argv", ["vesseltrace", *(argument.replace("_", " ") for argument in command_line.split())]
        )
        with pytest.raises(SystemExit) as exc_info:
            main()
        stdout, stderr = capsys.readouterr()
        exit_code = exc_info.value.code
        if isinstance(exit_code, str):  # sys.exit prints a message, and exits with 1
            return 1, stdout, f"{exit_code}\n"
        return exit_code, stdout, stderr

    return run_command_line
