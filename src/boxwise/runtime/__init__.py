"""Declaring and dispatching an operator, the compilers, and every use of a private API."""
