"""Operators on boxes and regions."""
