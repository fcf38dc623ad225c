"""Label files and the images beside them."""
