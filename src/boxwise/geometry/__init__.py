"""Arithmetic on one box, pair or sample, written once and compiled by every back end.

A formula is plain Python on scalars and tuples, limited to what Numba and Triton both accept:

- `if` tests options only; data goes through `where`, and conditions combine with `&` and `|`.
- `divide` and `reciprocal` stand for `/`, which Triton would approximate; only `fma` fuses.
  So devices agree bit for bit.
- Float literals take the precision of their operand. Write `2.0`, since `2` would widen float32.
- `cast(value, like)` gives a value the precision of `like`, and `wide` makes it a float64. A constant that float32
  cannot hold, such as π, meets only `wide` values, or goes through `cast`.
- A record is a plain tuple, with an alias that lists its fields. Unpack it, or index it with named constants.
- `minimum` and `maximum` may return either operand when one is NaN.
- Triton evaluates annotations: parameters get bare names, and local variables type comments.
"""
