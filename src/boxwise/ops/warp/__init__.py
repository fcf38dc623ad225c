"""Affine and perspective warps of images and boxes."""
