"""One module for each dock. A module named DOCK_SECTION adds a group of related rows to that dock's form."""
