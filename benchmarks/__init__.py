"""Time Boxwise beside its peers and the floor: `python -m benchmarks --help`."""
