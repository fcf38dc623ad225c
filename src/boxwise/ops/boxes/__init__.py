"""Functions of one box at a time: geometry and coding."""
