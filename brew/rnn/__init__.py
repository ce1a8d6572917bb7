"""Recurrent networks, built on the helpers."""

__all__: list[str] = []
