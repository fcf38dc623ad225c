"""The pairs that overlap."""
