"""Architectures, saved models and inference."""
