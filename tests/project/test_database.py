"""Transactions, locks and migrations of a project's file."""

import errno
import os
import shutil

import numpy as np
import pytest
from helpers.shapes import SPACING, write_stack

import vesseltrace as vt
from vesseltrace.project.storage import database


@pytest.fixture
def project(tmp_path):
    image_path = write_stack(tmp_path / "study/a.tif", np.arange(4 * 8 * 8, dtype=np.uint8).reshape(4, 8, 8))
    with vt.Project(tmp_path / "study/project") as project:
        project.add(image_path)
        yield project


def change_records_then_cancel(project):
    specimen = project.specimens[0]
    with project.transaction():
        specimen.update_record(outline=[(1, 2)])
        specimen.set_spacing((9, 9, 9))
        specimen.set_review_status(0, "excluded")
        project.configure(model=None)
        raise vt.Cancelled


def test_transaction_rollback_restores_the_records_in_memory(project):
    (specimen,) = project.specimens
    expected_records = specimen.record, specimen.get_tile_record(0), project.settings
    with pytest.raises(vt.Cancelled):
        change_records_then_cancel(project)
    assert (specimen.record, specimen.get_tile_record(0), project.settings) == expected_records


def test_transaction_nested_rollback_keeps_only_the_outer_change(project):
    with project.transaction():
        project.specimens[0].update_record(name="renamed")
        with pytest.raises(vt.Cancelled):
            change_records_then_cancel(project)
    with vt.Project(project.directory) as reopened_project:
        (specimen,) = reopened_project.specimens
        assert specimen.name == "renamed"
        assert specimen.spacing == SPACING
        assert specimen.get_tile_record(0).state == "new"
        assert specimen.record == project.specimens[0].record


@pytest.mark.skipif(os.name != "posix", reason="flock is POSIX")
@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_project_share_without_flock_has_one_writer(project, monkeypatch, error_number):
    def raise_lock_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    project.close()
    monkeypatch.setattr("fcntl.flock", raise_lock_error)
    with vt.Project(project.directory) as writer_project, vt.Project(project.directory) as reader_project:
        writer_project.specimens[0].set_review_status(0, "excluded")
        assert "open in another window" in reader_project.read_only_reason
    with vt.Project(project.directory) as reopened_project:
        assert not reopened_project.read_only_reason
        assert reopened_project.specimens[0].get_tile_record(0).state == "excluded"


def test_specimen_stack_moved_read_only_project_opens_the_images(project, tmp_path):
    project.close()
    shutil.move(tmp_path / "study", tmp_path / "moved")
    with vt.Project(tmp_path / "moved/project") as moved_project:
        moved_project.database.execute("PRAGMA query_only = ON")
        assert moved_project.specimens[0].stack.shape == (4, 8, 8)
        assert moved_project.specimens[0].find_stale_tiles() == []


def test_database_older_format_is_migrated_atomically(project, monkeypatch):
    def add_table(connection):
        connection.execute("CREATE TABLE extra (value)")

    def run_invalid_statement(connection):
        connection.execute("SELECT * FROM missing")

    project.close()
    monkeypatch.setattr(database, "FORMAT_VERSION", 3)
    monkeypatch.setattr(database, "MIGRATIONS", {1: add_table, 2: run_invalid_statement})
    with pytest.raises(vt.InputError, match="no such table"):
        vt.Project(project.directory)
    database.MIGRATIONS[2] = lambda connection: connection.execute("INSERT INTO extra VALUES (7)")
    with vt.Project(project.directory) as migrated_project:
        assert migrated_project.database.execute("PRAGMA user_version") == [(3,)]
        assert migrated_project.database.execute("SELECT value FROM extra") == [(7,)]
