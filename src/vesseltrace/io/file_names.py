"""Match a file's name, as it is typed in a sheet, to the files that it may denote."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import PurePosixPath

_EXTENSION = re.compile(r"(\.ome|\.nii)?\.[a-z]\w{1,3}$")
_ABSOLUTE_PATH = re.compile("/|[a-z]:/")


def normalize_text(text: str) -> str:
    """Remove the differences of letter case, white space and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _parse_path(text: str) -> PurePosixPath:
    # Windows's "Copy as path" adds quotes.
    return PurePosixPath(re.sub(r"\.tiff$", ".tif", normalize_text(text).strip('"').replace("\\", "/")))


def _count_common_items(first_items: Sequence[str], second_items: Sequence[str]) -> int:
    """Return the length of the common prefix of `first_items` and `second_items`."""
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first_items, second_items, strict=False))))


class FileIndex:
    """Look up keys by the name of their file.

    Parameters
    ----------
    paths : mapping of str to str
        The path of each key's file, with its extension, or of its directory.
    """

    def __init__(self, paths: Mapping[str, str]) -> None:
        self._original_paths = paths
        self._paths = {key: _parse_path(path) for key, path in paths.items()}
        self._keys_by_name: dict[str, list[str]] = defaultdict(list)
        for key, path in self._paths.items():
            for name in {path.name, _EXTENSION.sub("", path.name), re.sub(r"\.[a-z]\w{1,3}$", "", path.name)}:
                self._keys_by_name[name].append(key)

    def find_keys(self, text: str) -> list[str]:
        """Return the keys whose paths match `text`. Any extension and directories in `text` must also match.

        An absolute path may originate from another computer, so only its last directory must match.
        """
        path = _parse_path(text)
        keys = self._keys_by_name.get(path.name) or [
            key for key in self.find_namesakes(text) if not _EXTENSION.search(self._paths[key].name)
        ]
        if not keys and path.name.isdecimal():  # a spreadsheet drops a number's leading zeros
            names = [name for name in self._keys_by_name if name.lstrip("0") == path.name.lstrip("0")]
            keys = [key for name in names for key in self._keys_by_name[name]]
        directories = [part for part in path.parent.parts[::-1] if part != ".."]
        match_counts = {key: _count_common_items(directories, self._paths[key].parent.parts[::-1]) for key in keys}
        required_count = min(len(directories), 1) if _ABSOLUTE_PATH.match(str(path)) else len(directories)
        best_count = max([required_count, *match_counts.values()])
        keys = [key for key in keys if match_counts[key] == best_count]
        if len({self._paths[key] for key in keys}) == 1:  # letter case may be the only difference between two files
            return [key for key in keys if self._original_paths[key].endswith(text)] or keys
        return keys

    def find_namesakes(self, text: str) -> list[str]:
        """Return the keys whose files have the name in `text`, in any directory and with any extension."""
        name = _parse_path(text).name
        return self._keys_by_name.get(name) or self._keys_by_name.get(_EXTENSION.sub("", name), [])
