"""Mosaics: which fields belong together, their layout, and the correction of their stage positions."""
