"""Tables and indices for Triton."""
