"""What every layer needs: formats, array adapters, argument checks, threads and formula binding."""
