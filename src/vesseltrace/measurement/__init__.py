"""Morphometry, perfusion and study statistics of vessel graphs. docs/measurements.md defines each measurement."""
