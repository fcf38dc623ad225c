"""Slow, obvious versions of the operators. They share no code with Boxwise."""
