"""How rows are timed, measured and shown."""
