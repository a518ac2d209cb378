"""SWC files, as neuTube reads and writes them. docs/swc.md gives the reasons for the layout."""

from .reading import SwcFile, parse_swc, read_swc, read_swc_header
from .units import validate_units
from .writing import format_swc, write_swc

__all__ = ["SwcFile", "format_swc", "parse_swc", "read_swc", "read_swc_header", "validate_units", "write_swc"]
