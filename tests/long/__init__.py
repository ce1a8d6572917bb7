"""Checks that take minutes or need a GPU or a download: `python -m tests.long.NAME`."""
