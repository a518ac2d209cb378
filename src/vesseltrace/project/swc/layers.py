"""The stored names of the edge layers of the SWC exchange. Each is a prefix, a space, a name and optional words."""

EXPORT_PREFIX = "export"  # the edges of an export
UNIT_PREFIX = "unit"  # the scale of an export in µm
IMPORT_PREFIX = "import"  # the edges of a file at its last import; see `VersionKey.format_layer`

# The two layers of a conflict. Their prefix is `storage.edges.CONFLICT_LAYER_PREFIX`.
APPLIED_SUFFIX = "applied"
ALTERNATIVE_SUFFIX = "alternative"


def format_layer_name(prefix: str, name: str, *words: str) -> str:
    """Return the name of a layer of the export or conflict `name`."""
    return " ".join([prefix, name, *words])


def parse_record_name(layer: str) -> str:
    """Return the export name or conflict name, which is the second word of `layer`."""
    return layer.split()[1]
