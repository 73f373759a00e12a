"""Is this clustering any good? Choosing K, and comparing clusterings of the same rows."""
