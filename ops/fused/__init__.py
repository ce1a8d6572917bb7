"""Operators that only a plan makes, in place of several of the user's."""
