"""The exchange of SWC files with other tracers."""
