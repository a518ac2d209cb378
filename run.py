"""Set vesseltrace up in a private environment beside this file, and use it.

python run.py view       show the sample, traced, in napari
python run.py test       run the tests
python run.py ...        any other vesseltrace command
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT_DIRECTORY = Path(__file__).resolve().parent
VENV_DIRECTORY = ROOT_DIRECTORY / ".venv"
VENV_PYTHON = VENV_DIRECTORY / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
# What Qt and OpenGL need on Debian and Ubuntu, and a virtual screen for the tests.
WINDOW_PACKAGES = """libdbus-1-3 libegl1 libfontconfig1 libgl1 libgl1-mesa-dri libglib2.0-0 libxcb-cursor0 libxcb-icccm4
    libxcb-image0 libxcb-keysyms1 libxcb-render-util0 libxcb-shape0 libxcb-xinerama0 libxkbcommon-x11-0"""
TEST_PACKAGES = "xvfb"
TEST_PROCESS_COUNT = 2


def install_system_packages(names: list[str]) -> None:
    """Install the missing Debian packages among `names`, on a system that has apt-get."""
    if not shutil.which("apt-get"):
        return
    # Some releases rename a package, and the new one then provides the old name.
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Abbrev} ${Package} ${Provides}\n"]
    lines = subprocess.check_output(query, text=True).replace(",", " ").splitlines()
    installed_names = {word for line in lines if line.startswith("ii") for word in line.split()}
    missing = [name for name in names if name not in installed_names]
    if missing:
        print("Installing system packages:", *missing, flush=True)
        apt = ["apt-get", "-qq"] if os.geteuid() == 0 else ["sudo", "apt-get", "-qq"]
        subprocess.check_call([*apt, "update"])
        subprocess.check_call([*apt, "install", "--no-install-recommends", *missing])


def install_package(extra: str) -> None:
    """Install vesseltrace with `extra`, unless its manifest files and its path are unchanged."""
    stamp_path = VENV_DIRECTORY / f"installed-{extra}"
    expected_stamp = b"".join(
        (ROOT_DIRECTORY / name).read_bytes() for name in ("pyproject.toml", "napari.yaml")
    ) + bytes(ROOT_DIRECTORY)
    if stamp_path.exists() and stamp_path.read_bytes() == expected_stamp:
        return
    print(f"Installing vesseltrace into {VENV_DIRECTORY}. The first time takes some minutes.", flush=True)
    if not VENV_PYTHON.exists():
        venv.create(VENV_DIRECTORY, with_pip=True)
    subprocess.check_call(
        [VENV_PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]"], cwd=ROOT_DIRECTORY
    )
    stamp_path.write_bytes(expected_stamp)


def run_command(command: str = "view", *arguments: str) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("vesseltrace needs Python 3.11 or later.")
    try:
        if command == "view":
            install_system_packages(WINDOW_PACKAGES.split())
        elif command == "test":
            install_system_packages(WINDOW_PACKAGES.split() + TEST_PACKAGES.split())
        install_package("test" if command == "test" else "qt")
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"Setting up failed: {error}")
    if command == "test":
        thread_count = max((os.cpu_count() or 1) // TEST_PROCESS_COUNT, 1)
        environment = os.environ | {"OMP_NUM_THREADS": str(thread_count)}
        parallel_options = [f"--numprocesses={TEST_PROCESS_COUNT}", "--dist=worksteal"]
        pytest_command = [VENV_PYTHON, "-m", "pytest", *parallel_options, *arguments]
        return subprocess.call(pytest_command, cwd=ROOT_DIRECTORY, env=environment)
    return subprocess.call([VENV_PYTHON, "-m", "vesseltrace", command, *arguments])


if __name__ == "__main__":
    sys.exit(run_command(*sys.argv[1:]))
