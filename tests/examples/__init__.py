"""The examples and the docs' code, run as their users run them."""
