"""From a net to running code: one program, its interpreter, and plans for each device."""
