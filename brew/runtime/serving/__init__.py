"""`Predictor`: which part of a pair of nets it runs, on which blobs, and what it trusts."""
