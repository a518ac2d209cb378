"""Seeded synthetic images with their true graphs: vessel growth, and simulated microscopes and scanners."""
