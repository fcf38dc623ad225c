"""Anchors to truths, by their IoU."""
