"""Gradient generation."""
