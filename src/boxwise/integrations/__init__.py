"""What `patch` replaces in each framework, and how.

A framework's file lists its `REPLACEMENTS`. It is read when that framework is imported, and by `boxwise info`. So it
imports neither the framework nor PyTorch at its top.
"""
