"""The three-way merge of two edited versions of a graph."""
