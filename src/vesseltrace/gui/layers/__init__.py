"""The napari layers that display the session."""
