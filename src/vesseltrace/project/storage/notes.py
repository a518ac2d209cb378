"""The singleton records of a project: its settings and its view state."""

from typing import TypeVar

from .database import Database
from .records import Record

RecordT = TypeVar("RecordT", bound=Record)


def read_note(database: Database, record_type: type[RecordT]) -> RecordT:
    """Return the stored record of `record_type`, or its default if there is none."""
    rows = database.execute("SELECT json FROM notes WHERE key = ?", record_type.STORAGE_KEY)
    return record_type.model_validate_json(rows[0][0]) if rows else record_type()


def write_note(database: Database, record: Record) -> None:
    """Replace the stored record of the same type as `record`."""
    with database.transaction():
        database.execute("REPLACE INTO notes VALUES (?, ?)", record.STORAGE_KEY, record.model_dump_json())
