"""What lets an editor complete `net.<Operator>`, by the stubs beside this file."""


class Operators:
    pass
