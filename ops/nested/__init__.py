"""Control flow and recurrence: operators that hold nets, and the units of step nets."""
