"""Binding a program for a GPU. It needs Triton, so it is imported only for such a net."""
