"""Points and boxes: which boxes hold which points, and the least box around some."""
