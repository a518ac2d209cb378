"""Detect likely tracing errors, rank them, and propose a fix for each."""
