"""`fit`, resuming, and training in several processes."""
