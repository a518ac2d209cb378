"""Atomic replacement of a directory."""

from pathlib import Path

import pytest

from vesseltrace import Cancelled, InputError
from vesseltrace.utils.files import atomic_write_directory


@pytest.fixture
def output_directory(tmp_path):
    directory = tmp_path / "output"
    directory.mkdir()
    (directory / "old.txt").touch()
    return directory


def list_tree(root):
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*"))


def test_atomic_write_directory_with_existing_directory_replaces_it(tmp_path, output_directory):
    with atomic_write_directory(output_directory) as temporary_directory:
        (temporary_directory / "new.txt").touch()
    assert list_tree(tmp_path) == ["output", "output/new.txt"]


def test_atomic_write_directory_when_cancelled_keeps_the_old_directory(tmp_path, output_directory):
    with pytest.raises(Cancelled), atomic_write_directory(output_directory) as temporary_directory:
        (temporary_directory / "new.txt").touch()
        raise Cancelled
    assert list_tree(tmp_path) == ["output", "output/old.txt"]


def test_atomic_write_directory_when_rename_fails_restores_the_old_directory(tmp_path, output_directory, monkeypatch):
    original_rename = Path.rename

    def rename_unless_partial(source, destination):
        if source.suffix == ".partial":
            raise PermissionError("access denied")
        return original_rename(source, destination)

    monkeypatch.setattr(Path, "rename", rename_unless_partial)
    with pytest.raises(InputError, match="access denied"), atomic_write_directory(output_directory):
        pass
    assert list_tree(tmp_path) == ["output", "output/old.txt"]


def test_atomic_write_directory_with_existing_file_raises_and_keeps_it(tmp_path):
    path = tmp_path / "output"
    path.write_text("contents")
    with pytest.raises(InputError, match="not a directory"), atomic_write_directory(path):
        pass
    assert path.read_text() == "contents"
