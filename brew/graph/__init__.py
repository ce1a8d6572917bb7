"""Building nets: `Net`, `BlobReference`, operators and scopes."""
