"""Write a graph as GraphML, in µm. Unlike SWC, the format represents loops."""

import re
from collections.abc import Mapping
from pathlib import Path

from ..graph.graph import Graph
from ..utils.files import atomic_write

CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f]")  # XML forbids most of them
EDGE_TEMPLATE = '<edge source="{}" target="{}"><data key="length">{!r}</data></edge>\n'


def write_graphml(graph: Graph, path: str | Path, metadata: Mapping[str, str] = {}) -> None:
    """Write `graph` with its node attributes and edge lengths. `metadata` becomes graph-level string attributes."""
    from xml.sax.saxutils import escape, quoteattr

    z, y, x = graph.positions.T
    columns = {"z_um": z, "y_um": y, "x_um": x, "radius_um": graph.radii, **graph.attributes}
    data_template = "".join(f'<data key="d{index}">{{!r}}</data>' for index in range(len(columns)))
    node_template = '<node id="{}">' + data_template + "</node>\n"
    with atomic_write(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n')
        for index, name in enumerate(columns):
            file.write(f'<key id="d{index}" for="node" attr.name={quoteattr(name)} attr.type="double"/>\n')
        file.write('<key id="length" for="edge" attr.name="length_um" attr.type="double"/>\n')
        for index, name in enumerate(metadata):
            file.write(f'<key id="g{index}" for="graph" attr.name={quoteattr(name)} attr.type="string"/>\n')
        file.write('<graph edgedefault="undirected">\n')
        for index, text in enumerate(metadata.values()):
            file.write(f'<data key="g{index}">{escape(CONTROL_CHARACTERS.sub(" ", text))}</data>\n')
        column_values = [values.tolist() for values in columns.values()]
        file.writelines(map(node_template.format, range(len(graph)), *column_values))
        file.writelines(map(EDGE_TEMPLATE.format, *graph.edges.T.tolist(), graph.edge_lengths.tolist()))
        file.write("</graph>\n</graphml>\n")
