"""One module for each image format or TIFF dialect."""
