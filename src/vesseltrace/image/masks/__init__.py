"""Interpretation of masks: which voxel values are vessel."""
