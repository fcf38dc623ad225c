"""Overlap as a matrix, in pairs and as a loss."""
