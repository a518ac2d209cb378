"""Heap trimming and garbage collector tuning."""

import ctypes
import gc
import platform
import sys

LARGE_IMPORT_MODULE_COUNT = 100  # more new modules than this trigger a freeze


def trim_heap() -> None:
    """Return freed memory to the system. glibc retains it in per-thread arenas: gigabytes, after a few tiles."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class GarbageCollectorFreezer:
    """Excludes the objects that large imports create from garbage collection.

    A full collection, which also runs whenever a layer is removed, takes half a second to traverse the objects of
    napari and torch. A freeze also pins every other object that is alive at that moment, until `close`. Use it
    only in a process that vesseltrace owns, never in the plugin.
    """

    def __init__(self) -> None:
        self._frozen_module_count = 0

    def freeze_new_objects(self) -> None:
        """Freeze all tracked objects if many modules were imported since the last freeze."""
        if len(sys.modules) > self._frozen_module_count + LARGE_IMPORT_MODULE_COUNT:
            self._frozen_module_count = len(sys.modules)
            gc.freeze()

    def close(self) -> None:
        """Return the frozen objects to the garbage collector."""
        gc.unfreeze()
