"""General utilities: atomic files, parallel maps, progress, memory and compilation."""
