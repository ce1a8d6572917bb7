"""The `brewnet` command."""
