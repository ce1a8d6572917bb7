"""The loop that hands out commands, with a task that notes who did which item."""

import ctypes
import threading

import numpy as np
import pytest

from brew.ops.cpu.machine import launch, team

TASK = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
TAKE_PART = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)


class Commands:
    def __init__(self, *sizes):
        """Each size is a number of items and a share."""
        self.done, self.state = [], np.zeros(team.STATE_WORDS, np.int64)
        self._task = TASK(lambda job, *span: self.done.append((job, *span)))
        address = ctypes.cast(self._task, ctypes.c_void_p).value
        self.words = np.int64([(address, job, *size, 0) for job, size in enumerate(sizes)])
        self.arguments = self.words.ctypes.data, len(sizes), self.state.ctypes.data

    def check(self):
        """Every item once, and no command before the last one is whole."""
        items = [(job, i) for job, first, last, _ in self.done for i in range(first, last)]
        assert sorted(items) == [(job, i) for _, job, n, *_ in self.words for i in range(n)]
        assert [job for job, _ in items] == sorted(job for job, _ in items)
        return {thread for *_, thread in self.done}


SIZES = [(1, 1), (2, 1), (100, 7), (5, 5), (3, 1), (64, 1)] * 20


@pytest.mark.parametrize(("threads", "present"), [(2, 2), (7, 7), (7, 3), (4, 1)])
def test_no_command_waits_for_a_thread_that_has_not_come(threads, present):
    commands = Commands(*SIZES)
    take_part = TAKE_PART(launch.address_of_routine(team._take_part))
    words = np.zeros(16 * (2 + threads), np.int64)
    common = *commands.arguments, words.ctypes.data, threads
    early = [threading.Thread(target=take_part, args=(*common, n)) for n in range(present)]
    for thread in early:
        thread.start()
    for thread in early:
        thread.join()
    for late in range(present, threads):
        take_part(*common, late)
    assert commands.check() <= set(range(present))


@pytest.mark.parametrize("debt", [10**12, 1000])
def test_a_team_that_has_cost_more_than_it_saved_is_left_out_until_that_is_made_up(debt):
    before, team._credit[0] = team._credit[0], -debt
    try:
        commands = Commands(*SIZES)
        assert team.run_commands(*commands.arguments, team.thread_count()) == len(SIZES)
    finally:
        team._credit[0] = before
    commands.check()
    # Alone, a thread takes each command whole.
    assert (len(commands.done) == len(SIZES)) == (debt > 1000 or team.thread_count() == 1)
