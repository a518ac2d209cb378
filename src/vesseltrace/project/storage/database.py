"""A project's SQLite file: its schema, its single writer, and atomic transactions."""

import errno
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from ...errors import InputError
from ...settings import PROJECT_FILENAME

FORMAT_VERSION = 1
APPLICATION_ID = 0x56545243  # "VTRC"
TABLE_DEFINITIONS = (
    "notes (key TEXT PRIMARY KEY, json TEXT NOT NULL)",
    "stacks (stack INTEGER PRIMARY KEY, json TEXT NOT NULL)",
    "tiles (stack, tile, json TEXT NOT NULL, PRIMARY KEY (stack, tile))",
    "sticks (stack, layer, cell, y0, x0, y1, x1, data BLOB NOT NULL, PRIMARY KEY (stack, layer, cell))",
    "history (step INTEGER PRIMARY KEY AUTOINCREMENT, stack, tile, title TEXT, undone, tiles TEXT)",
    "changes (step, layer, removed BLOB NOT NULL, added BLOB NOT NULL, PRIMARY KEY (step, layer))",
    "paint (stack, z, y, x, data BLOB NOT NULL, PRIMARY KEY (stack, z, y, x))",
)
STACK_TABLES = ("tiles", "sticks", "history", "paint")  # each of their rows belongs to one stack
# MIGRATIONS[n] converts a database from format n to n + 1.
MIGRATIONS: dict[int, Callable[["Database"], None]] = {}
LOCK_FILE = ".lock"
SOFT_LOCK_FILE = ".lock-owner"
UNSUPPORTED_LOCK_ERRNOS = {errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL}
BUSY_TIMEOUT_SECONDS = 30
SOFT_LOCK_TIMEOUT_SECONDS = 0.2  # the first attempt may only remove the marker of a crashed process


class Database:
    """A connection to the database in `directory`, which is created if it does not exist.

    Attributes
    ----------
    directory : Path
        The project directory.
    lock : threading.RLock
        Serializes the threads that share the connection. A transaction holds it throughout.
    read_only_reason : str
        The reason that the database is read-only, such as a lock held by another process; empty if it is writable.
    """

    def __init__(self, directory: Path) -> None:
        self.lock = threading.RLock()
        self._transaction_depth = 0
        self._undo_log: list[tuple[object, str, object]] = []
        self.connect(directory)

    def connect(self, directory: Path) -> None:
        """Lock and open the database in `directory`. Any previous connection must be closed."""
        self.directory = directory
        self.read_only_reason = ""
        try:
            self._acquire_file_lock()
        except Timeout:
            self.read_only_reason = (
                f"{directory} is open in another window or command. Close that, and open it again here."
            )
            if self._has_soft_lock:
                self.read_only_reason += f" If it is not, delete {directory / SOFT_LOCK_FILE}."
        except OSError as error:
            self.read_only_reason = f"Can't write to {directory}: {error.strerror}."
        try:
            with self._translate_errors():
                self._connection = self._open_connection()
            self._prepare_schema()
        except InputError:
            self.close()
            raise

    def close(self) -> None:
        """Close the connection and release the file lock."""
        with self.lock:
            if hasattr(self, "_connection"):
                self._connection.close()
            self._file_lock.release()

    def execute(self, statement: str, *parameters: Any) -> list[Any]:
        """Execute one SQL `statement` with `parameters` for its placeholders, and return all rows."""
        with self.lock, self._translate_errors():
            if self._transaction_depth and not self._connection.in_transaction:
                # A caller has suppressed the error that aborted the transaction. This statement would autocommit.
                raise sqlite3.OperationalError("the transaction was aborted")
            return self._connection.execute(statement, parameters).fetchall()

    @contextmanager
    def transaction(self, without_file_lock: bool = False) -> Iterator[None]:
        """Commit all writes of the block, including those of nested transactions, or none.

        Parameters
        ----------
        without_file_lock : bool
            Write even if another process has the project open. This is safe only for rows that no process caches.

        Raises
        ------
        InputError
            If the database is read-only, or the commit fails.
        """
        if self.read_only_reason and not without_file_lock:
            raise InputError(f"Nothing was changed. {self.read_only_reason}")
        with self.lock:
            is_outermost = self._transaction_depth == 0
            undo_start_index = len(self._undo_log)
            self.execute("BEGIN IMMEDIATE" if is_outermost else "SAVEPOINT nested")
            self._transaction_depth += 1
            try:
                yield
                self.execute("COMMIT" if is_outermost else "RELEASE nested")
            except BaseException:
                self._roll_back_transaction(is_outermost, undo_start_index)
                raise
            finally:
                self._transaction_depth -= 1
                if is_outermost:
                    self._undo_log.clear()

    def set_mirrored_attribute(self, target: object, attribute: str, value: object) -> None:
        """Set `attribute` of `target`, which mirrors stored rows. A transaction rollback restores its old value."""
        with self.lock:
            if self._transaction_depth:
                self._undo_log.append((target, attribute, getattr(target, attribute)))
            setattr(target, attribute, value)

    def _acquire_file_lock(self) -> None:
        """Acquire an operating system file lock, or a soft lock if the file system does not support locking."""
        self._has_soft_lock = False
        self._file_lock: BaseFileLock = FileLock(self.directory / LOCK_FILE, thread_local=False, fallback_to_soft=False)
        try:
            self._file_lock.acquire(timeout=0)
        except OSError as error:
            if error.errno not in UNSUPPORTED_LOCK_ERRNOS:
                raise
            self._has_soft_lock = True
            self._file_lock = SoftFileLock(self.directory / SOFT_LOCK_FILE, thread_local=False)
            self._file_lock.acquire(timeout=SOFT_LOCK_TIMEOUT_SECONDS)

    def _open_connection(self) -> sqlite3.Connection:
        """Connect in autocommit mode, with dot-file locking where the file system has no locks."""
        path = self.directory / PROJECT_FILENAME
        use_dotfile = self._has_soft_lock and os.name == "posix"
        if use_dotfile and not self.read_only_reason:
            with suppress(OSError):  # SQLite never removes the lock of a crashed process
                path.with_name(f"{PROJECT_FILENAME}.lock").rmdir()
        return sqlite3.connect(
            f"{path.as_uri()}?vfs=unix-dotfile" if use_dotfile else path,
            BUSY_TIMEOUT_SECONDS,
            check_same_thread=False,
            isolation_level=None,
            uri=use_dotfile,
        )

    def _prepare_schema(self) -> None:
        """Create the tables of an empty file, migrate an older format, and reject any other file."""
        self.execute("PRAGMA trusted_schema = OFF")
        self.execute("PRAGMA fullfsync = ON")  # otherwise a commit on macOS may not survive a power failure
        [(application_id,)] = self.execute("PRAGMA application_id")
        [(version,)] = self.execute("PRAGMA user_version")
        object_types = {object_type for (object_type,) in self.execute("SELECT type FROM sqlite_master")}
        if not application_id and not object_types:
            self._create_tables()
        elif application_id != APPLICATION_ID or object_types & {"trigger", "view"}:
            raise InputError(f"{self.directory / PROJECT_FILENAME} is not a vesseltrace project.")
        elif version > FORMAT_VERSION:
            raise InputError(
                f"{self.directory} was saved by a newer vesseltrace: its format is {version},"
                f" and the maximum is {FORMAT_VERSION}. Upgrade to open it."
            )
        elif version < FORMAT_VERSION:
            self._migrate_schema(version)

    def _create_tables(self) -> None:
        with self.transaction():
            self.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for definition in TABLE_DEFINITIONS:
                self.execute(f"CREATE TABLE {definition}")

    def _migrate_schema(self, version: int) -> None:
        """Convert the file from format `version` to `FORMAT_VERSION`, in one transaction."""
        if version not in MIGRATIONS:
            raise InputError(f"{self.directory / PROJECT_FILENAME} is corrupt: its format {version} is unknown.")
        with self.transaction():
            for source_version in range(version, FORMAT_VERSION):
                MIGRATIONS[source_version](self)
            self.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _roll_back_transaction(self, is_outermost: bool, undo_start_index: int) -> None:
        """Revert the innermost transaction's rows and mirrored attributes."""
        # After some errors, such as a full disk, SQLite has already rolled back.
        with suppress(sqlite3.Error):
            if is_outermost:
                self._connection.rollback()
            else:
                self._connection.execute("ROLLBACK TO nested")
                self._connection.execute("RELEASE nested")
        while len(self._undo_log) > undo_start_index:
            setattr(*self._undo_log.pop())

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert SQLite's exceptions to `InputError`."""
        try:
            yield
        except sqlite3.OperationalError as error:
            raise InputError(f"Can't use the project {self.directory}: {error}. That action was not saved.") from error
        except sqlite3.ProgrammingError as error:
            raise InputError(f"The project {self.directory} has been closed.") from error
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{self.directory / PROJECT_FILENAME} is corrupt, or is not a vesseltrace project."
            ) from error
