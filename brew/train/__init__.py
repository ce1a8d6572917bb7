"""The training loop, and training in several processes."""

__all__: list[str] = []
