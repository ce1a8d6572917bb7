"""Shapes and indices: operators that make, move, pick and rank elements."""
