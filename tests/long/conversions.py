"""Check `to_onnx` and `to_torch` on every recorded case. The test suite takes a share of them.

python -m tests.long.conversions
"""

import sys

from brew import workspace
from tests.support.conversions import check_onnx, check_torch, convertible_cases


def main():
    grown, failures = 0, 0
    for case in convertible_cases():
        for check in (check_onnx, check_torch):
            workspace.ResetWorkspace()
            try:
                grown += bool(check(case))
            except Exception as error:
                failures += 1
                print(f"{case}: {check.__name__} FAILS\n{error}")
    print(f"{len(convertible_cases())} cases, {grown} also on a larger batch, {failures} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
