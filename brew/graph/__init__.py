"""Building nets: `Net`, `BlobReference`, operators and scopes."""

__all__: list[str] = []
