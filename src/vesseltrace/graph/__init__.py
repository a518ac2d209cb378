"""The vessel graph: nodes and edges, segments, edge arrays, regions and rasterization."""
