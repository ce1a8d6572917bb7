from tests.differential.call import EXEMPT, Call, calls

for name in ("Print", "Assert", "EnforceFinite"):
    EXEMPT[name] = "it has no output; tests/ops/test_debug.py checks its effect"


@calls("Summarize")
def summarize(random, op_type):
    return Call([random.floats(*random.shape(0, 4)) + random.size()], seeded=())
