"""Other libraries' signatures and conventions, on Boxwise's kernels."""
