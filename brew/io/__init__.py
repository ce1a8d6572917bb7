"""Models on disk: checkpoints and exported nets."""
