"""The CPU's kernels against the plain ones, and their cache."""
