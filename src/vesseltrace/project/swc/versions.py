"""Select the base of a merge: the export, or the imported version of it that a file continues."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import numpy as np

from ...editing.merging.correspondence import NO_MATCH, find_equal_edges
from ...editing.merging.edge_diffs import diff_edges, hash_positions, normalize_edges, split_edit
from ...editing.merging.snapping import NodeMatcher
from ...graph.edge_array import NO_EDGES, EdgeArray, EdgeDiff, as_edge_array, concatenate_edges, hash_rows, isin_edges
from ...graph.graph import Graph
from ..sources.paths import with_source_path
from ..specimen import Specimen
from .layers import EXPORT_PREFIX, IMPORT_PREFIX, format_layer_name

NO_EXPORT = "-"  # the export name of a file from another tracer
UNNUMBERED = -1
EMPTY_FILE_MARKER = as_edge_array(np.zeros((2, 6)))  # a zero-length edge, because a layer without edges isn't stored


class Numbering(Enum):
    """How strongly the number in a path implies a version, rather than a user or a copy."""

    EXPLICIT = "a_v2"
    LIKELY = "a_2"
    UNLIKELY = "student2, a (2)"


_VERSION_MARKER = r"[ ._-]*(?<![a-z])(?:v|ver|version|rev|revision)[ ._-]?(\d{1,18})"
NUMBER_PATTERNS = (
    (_VERSION_MARKER + r"(?=[^/]*$)", Numbering.EXPLICIT),
    (_VERSION_MARKER + r"(?=/[^/]*$)", Numbering.EXPLICIT),
    (r"[ ._-]+(\d{1,18})(?=\.\w+$)", Numbering.LIKELY),
    (r" ?\(?(\d{1,18})\)?(?=\.\w+$)", Numbering.UNLIKELY),
)


@dataclass(frozen=True)
class VersionKey:
    """The identity of an imported file.

    Attributes
    ----------
    path_digest : str
        A digest of its path relative to the project.
    series_digest : str
        The same digest of the path without its version number.
    number : int
        The version number, or `UNNUMBERED`.
    numbering : Numbering
    prefix_digests : tuple of str
        The digests of the paths whose names this one extends, the longest first: ``a.swc`` for ``a_final.swc``.
    """

    path_digest: str
    series_digest: str
    number: int = UNNUMBERED
    numbering: Numbering = Numbering.UNLIKELY
    prefix_digests: tuple[str, ...] = ()

    @classmethod
    def from_path(cls, specimen: Specimen, path: Path) -> VersionKey:
        """Identify the file at `path`, relative to the project of `specimen`."""
        source = with_source_path(specimen.record.source, path, specimen.project.directory)
        path_text = source.relative or str(source.path)
        separators = reversed(list(re.finditer(r"[ ._-](?=[^/]*\.\w+$)", path_text)))
        prefix_digests = tuple(_hash_path(path_text[: separator.start()] + path.suffix) for separator in separators)
        for pattern, numbering in NUMBER_PATTERNS:
            matches = list(re.finditer(pattern, path_text, re.IGNORECASE))
            if matches:
                series = path_text[: matches[-1].start()] + path_text[matches[-1].end() :]
                return cls(_hash_path(path_text), _hash_path(series), int(matches[-1][1]), numbering, prefix_digests)
        return cls(_hash_path(path_text), _hash_path(path_text), prefix_digests=prefix_digests)

    def format_layer(self, export_name: str) -> str:
        """Return the name of the layer that stores the file's contents at its last import."""
        if self.number == UNNUMBERED:
            return format_layer_name(IMPORT_PREFIX, export_name, self.path_digest)
        return format_layer_name(IMPORT_PREFIX, export_name, self.path_digest, self.series_digest, str(self.number))

    def get_series_number(self, layer: str) -> int | None:
        """Return the version number of an import layer in this file's series, or None for any other layer."""
        words = layer.split()[2:]
        if words[:1] == [self.path_digest]:
            return self.number
        if words[:1] == [self.series_digest]:
            return UNNUMBERED
        return int(words[2]) if words[1:2] == [self.series_digest] else None


@dataclass(frozen=True)
class Bases:
    """The edge arrays that a file may derive from.

    Attributes
    ----------
    primary : EdgeArray or None
        The base of the merge, or None if a later version of the file has been imported.
    alternatives : tuple of EdgeArray
        Other plausible bases. Where one gives a different result, the user decides.
    """

    primary: EdgeArray | None
    alternatives: tuple[EdgeArray, ...] = ()


class VersionHistory:
    """An export and the files derived from it, each as it was at its last import."""

    def __init__(self, specimen: Specimen, export_name: str) -> None:
        self._specimen = specimen
        self._export_name = export_name
        self.export = specimen.edge_store.read_edges(format_layer_name(EXPORT_PREFIX, export_name))
        layers = specimen.edge_store.list_layers(format_layer_name(IMPORT_PREFIX, export_name))
        self._stored_edges = {layer: specimen.edge_store.read_edges(layer) for layer in layers}
        self._versions = {layer: remove_empty_file_marker(edges) for layer, edges in self._stored_edges.items()}

    def select_bases(self, key: VersionKey, graph: Graph) -> Bases:
        """Select the bases for the file `key`, whose graph in the stack's µm is `graph`."""
        if not self._versions:
            return Bases(self.export)
        matcher = NodeMatcher(graph, self._specimen.spacing)
        inherited_positions = {
            layer: self._find_inherited_nodes(edges, matcher) for layer, edges in self._versions.items()
        }
        version_numbers = {layer: key.get_series_number(layer) for layer in self._versions}
        layers_by_number = {number: layer for layer, number in version_numbers.items() if number is not None}

        def order_bases(layer: str, is_continuation: bool) -> Bases:
            version = self._versions[layer]
            common_ancestor = self._revert_uninherited_changes(version, inherited_positions[layer])
            return Bases(version, (common_ancestor,)) if is_continuation else Bases(common_ancestor, (version,))

        def is_same_series(layer: str) -> bool:
            return key.numbering is not Numbering.UNLIKELY or bool(len(inherited_positions[layer]))

        if key.number in layers_by_number:
            layer = layers_by_number[key.number]
            if self._export_name == NO_EXPORT and not len(
                inherited_positions[layer]
            ):  # another tracing under the same name
                return order_bases(layer, is_continuation=False)
            return Bases(self._versions[layer])
        previous_number = max((number for number in layers_by_number if number < key.number), default=None)
        if (
            layers_by_number
            and max(layers_by_number) > key.number
            and is_same_series(layers_by_number[max(layers_by_number)])
        ):
            predecessor = self.export if previous_number is None else self._versions[layers_by_number[previous_number]]
            return Bases(None, (predecessor,))
        if previous_number is not None:
            layer = layers_by_number[previous_number]
            if key.numbering is Numbering.EXPLICIT and (
                previous_number != UNNUMBERED or len(inherited_positions[layer])
            ):
                return Bases(self._versions[layer])
            return order_bases(layer, is_same_series(layer))
        layer = max(self._versions, key=lambda layer: (len(inherited_positions[layer]), -len(self._versions[layer])))
        for prefix_layer in (name for prefix in key.prefix_digests for name in self._list_file_layers(prefix)):
            if len(inherited_positions[prefix_layer]) == len(inherited_positions[layer]):
                return order_bases(prefix_layer, bool(len(inherited_positions[layer])))
        if len(inherited_positions[layer]):
            return order_bases(layer, is_continuation=False)
        predecessors = (
            edges for edges in self._versions.values() if self._is_possible_predecessor(edges, graph, matcher)
        )
        return Bases(self.export, tuple(predecessors))

    def get_last_contents(self, key: VersionKey) -> EdgeArray:
        """Return the edges of the file `key` at its last import, or the export's edges if it was never imported."""
        return next((self._versions[layer] for layer in self._list_file_layers(key.path_digest)), self.export)

    def build_layer_edits(self, key: VersionKey, edges: EdgeArray) -> dict[str, EdgeDiff]:
        """Return the edits, by layer, that store `edges` as the contents of the file `key`."""
        layer = key.format_layer(self._export_name)
        edits = {name: EdgeDiff(removed=self._stored_edges[name]) for name in self._list_file_layers(key.path_digest)}
        edits[layer] = diff_edges(self._stored_edges.get(layer, NO_EDGES), edges if len(edges) else EMPTY_FILE_MARKER)
        return edits

    def _list_file_layers(self, path_digest: str) -> list[str]:
        """List the layers of the file `path_digest`. The name of a numbered file's layer may lack the number."""
        return [layer for layer in self._versions if layer.split()[2] == path_digest]

    def _find_inherited_nodes(self, version: EdgeArray, matcher: NodeMatcher) -> np.ndarray:
        """Return the (K, 3) positions of the nodes that `version` added to the export and that `matcher` matches.

        Only insertions indicate derivation, because independent edits can delete the same vessel.
        """
        added_edges = version[~isin_edges(version, self.export)]
        is_new = ~np.isin(hash_positions(added_edges), hash_positions(self.export))
        positions = added_edges.positions.reshape(-1, 3)[is_new]
        node_indices, _ = matcher.match_nodes(positions, added_edges.radii.ravel()[is_new])
        return positions[node_indices != NO_MATCH]

    def _is_possible_predecessor(self, version: EdgeArray, graph: Graph, matcher: NodeMatcher) -> bool:
        """Check whether `graph` contains none of the export's edges that `version` deleted or changed."""
        removed_edges = self.export[~isin_edges(self.export, version)]
        nodes, has_equal_radius = matcher.match_nodes(
            removed_edges.positions.reshape(-1, 3), removed_edges.radii.ravel()
        )
        node_pairs = nodes.reshape(-1, 2)[has_equal_radius.reshape(-1, 2).all(axis=1)]
        return bool(len(self.export) and (find_equal_edges(node_pairs, graph.edges) == NO_MATCH).all())

    def _revert_uninherited_changes(self, version: EdgeArray, inherited_positions: np.ndarray) -> EdgeArray:
        """Return the export with only those changes of `version` that contain an inherited position."""
        changes = split_edit(diff_edges(self.export, version), self._specimen.mean_voxel_size)
        inherited_keys = set(hash_rows(inherited_positions).tolist())
        kept_edits = [edit for edit in changes if not inherited_keys.isdisjoint(hash_positions(edit.added).tolist())]
        removed_edges = concatenate_edges(edit.removed for edit in kept_edits)
        added_edges = concatenate_edges(edit.added for edit in kept_edits)
        return normalize_edges(EdgeDiff(removed_edges, added_edges).apply_to(self.export))


def remove_empty_file_marker(edges: EdgeArray) -> EdgeArray:
    """Return `edges` without zero-length edges, which removes `EMPTY_FILE_MARKER`."""
    return edges[edges.vectors.any(axis=1)]


def _hash_path(path_text: str) -> str:
    """Return the stored digest of a path."""
    return hashlib.sha256(ascii(path_text).encode()).hexdigest()[:16]
