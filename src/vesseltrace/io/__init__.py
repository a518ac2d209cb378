"""Reading and writing of images, graphs and tables. `open.open_stack` is the entry point for images."""
