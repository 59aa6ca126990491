"""Loops compiled with numba. Importing any of these modules loads numba.

Two optimizations recur:

- Indices are unsigned (`np.uint64`), so that numba omits its check for a negative index.
- A filter loop always writes the item, and then adds a boolean to the count. An `if` would be mispredicted on about
  every other row, which costs more than the redundant write.
"""
