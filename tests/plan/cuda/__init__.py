"""The GPU's plan, on the stand-in GPU."""
