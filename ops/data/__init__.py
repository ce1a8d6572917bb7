"""Files, input and bookkeeping: operators that act on the world outside the net."""
