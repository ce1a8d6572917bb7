import numpy as np

from tests.differential.call import EXEMPT, Call, calls

EXEMPT |= dict.fromkeys(
    ["RecurrentNetwork", "If", "While", "Do", "CreateScope", "HasScope"],
    "it holds nets or scopes: nested_nets.py compares whole nets",
)
EXEMPT["ZeroGradient"] = "it has no outputs; the unrolled LSTM of nested_nets.py runs it"


@calls("LSTMUnit", "GRUUnit")
def unit(random, op_type):
    batch, units = random.size(), random.size()
    state_count, gate_count = (2, 4) if op_type == "LSTMUnit" else (1, 3)
    states = [random.floats(1, batch, units) for _ in range(state_count)]
    lengths = [random.indices(5, batch)] * random.flag()
    arguments = {
        "sequence_lengths": random.maybe(1) if lengths else 0,
        "drop_states": random.maybe(random.flag()),
        "forget_bias": random.maybe(random.uniform(-1, 2)),
    }
    gates, t = 2 * random.floats(1, batch, gate_count * units), np.int32([random.size(0, 3)])
    return Call(
        [*states, gates, *lengths, t], arguments, state_count, seeded=tuple(range(state_count))
    )
