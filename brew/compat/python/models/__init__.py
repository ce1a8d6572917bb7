"""Ready-made architectures."""
