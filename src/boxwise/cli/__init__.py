"""The `boxwise` command."""
