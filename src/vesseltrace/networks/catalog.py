"""Locate bundled models and model files, without importing torch."""

from pathlib import Path

from ..errors import InputError

DEFAULT_MODEL = "unet-convlstm"
MODEL_SUFFIX = ".safetensors"
WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"


def list_bundled_models() -> dict[str, Path]:
    """Return the file of each bundled model by name, with the default model first."""
    paths = sorted(WEIGHTS_DIRECTORY.glob(f"*{MODEL_SUFFIX}"), key=lambda path: (path.stem != DEFAULT_MODEL, path))
    return {path.stem: path for path in paths}


def find_model_file(model: str | Path, base_directory: Path = Path()) -> Path:
    """Return the file of `model`, which is a bundled model's name or a path relative to `base_directory`."""
    bundled_paths = list_bundled_models()
    path = bundled_paths.get(str(model).lower(), base_directory / model)
    if not path.is_file():
        raise InputError(f"There is no model '{model}': give a model file or one of: {', '.join(bundled_paths)}.")
    return path


def get_stored_model_name(model: str | Path, project_directory: Path) -> str:
    """Return a name or path of `model` that is independent of the working directory and the project's location."""
    path = find_model_file(model).resolve()
    if path in [bundled_path.resolve() for bundled_path in list_bundled_models().values()]:
        return path.stem
    if path.is_relative_to(project_directory):
        return path.relative_to(project_directory).as_posix()
    return str(path)
