"""The tests, in folders that mirror the source. `reference`, `formats` and `scripts` hold data."""
