"""Recurrent networks, built on the helpers."""
