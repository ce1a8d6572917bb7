"""Models on disk: checkpoints and exported nets."""

__all__: list[str] = []
