"""From Python to machine code: vectors, compiling, the cache and threads."""
