"""The napari docks. Nothing else imports napari, magicgui or qtpy."""
