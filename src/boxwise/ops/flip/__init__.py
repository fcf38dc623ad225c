"""Flips of images and boxes."""
