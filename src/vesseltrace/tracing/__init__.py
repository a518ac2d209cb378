"""Automatic tracing: from probability maps or a mask to a graph."""
