"""Run all of ONNX's cases on numeric tensors, and count how those fare that ONNX Runtime passes."""

import collections
import sys

from tests.support.onnx_cases import outcome, plain_cases, runtime_passes


def main():
    counts = collections.Counter()
    for name, *case in plain_cases():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            is_counted, (result, details) = runtime_passes(*case), outcome(*case)
            counts["ONNX Runtime passes" if is_counted else "ONNX Runtime does not", result] += 1
            if result != "passed":
                print(result, name, "" if is_counted else "(not counted)", details, flush=True)
    print(*sorted(counts.items()), sep="\n")
    sys.exit(any(counts["ONNX Runtime passes", bad] for bad in ("wrong", "failed")))


if __name__ == "__main__":
    main()
