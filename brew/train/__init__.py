"""The training loop, and training in several processes."""
