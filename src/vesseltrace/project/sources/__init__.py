"""The image files of a project: their paths, identity and changes."""
