"""What the kernels of several families share: boxes in arrays, tables of figures, and spatial indices."""
