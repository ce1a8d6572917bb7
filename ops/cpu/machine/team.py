"""Running a list of commands on a team of threads, from any thread or forked process.

The team is numba's, which with OpenMP is torch's own. It meets once for a whole list. Whoever comes
first leads: it posts each command's shares, and takes those that nobody else has begun. So no
command waits for a thread that the system has put aside. Only the end of the list must, and where
such waits cost more than the team saves, the caller works alone for a while. No result depends on
who took which share.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from brew.ops.cpu.machine.cache import cached
from brew.ops.cpu.machine.launch import WORD, inline, link_callees, routine
from brew.ops.cpu.machine.vector import (
    INDEX,
    INT32,
    Emitter,
    call_task,
    fetch_and_add,
    instruction,
    integers,
)
from brew.proto.forking import at_fork, hold_over_forks

# A command's words: its task, its job, its number of items, how many of them make a share, and the
# branch that it belongs to, or 0.
COMMAND_WORDS = 5
# A run's words: two about a failure, and the branch that a task has chosen.
STATE_WORDS, FAILED, BRANCH = 8, 0, 2

# A team's words come in lines that no cache fetches together. The first is the leader's report, the
# second counts finished shares, and then each thread has one for the ticket of its own shares.
_LINE = 16 * WORD
_ARRIVALS, _DONE, _WORKED, _OWN_SHARES, _ALL_SHARES, _DEADLINE = range(6)
# A ticket is a command's number, from 1, above a count of the shares that have been taken.
_COUNT_BITS, _DISMISSED = 32, -1 << 62
# A waiting thread looks this often before it lets others have its core.
_SPINS = 2000
# A team may take this much longer than one thread would, and the credit that it has earned so, in
# nanoseconds, stays within this bound. That carries it over a single hiccup.
_ALLOWANCE, _MOST_CREDIT = 1.125, 30_000_000
_YIELD, _CLOCK = (
    ("SwitchToThread", "_timespec64_get")
    if sys.platform == "win32"
    else ("sched_yield", "timespec_get")
)
# Only explicit `prange` loops: numba's other parallel rewrites just slow compilation.
_EXPLICIT_LOOPS = dict.fromkeys(
    ["comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"], False
)

_credit = np.array([_MOST_CREDIT])
_CREDIT = _credit.ctypes.data
_thread = threading.local()
_forked = False


def _word(emit: Emitter, address: Any) -> Any:
    return emit.builder.inttoptr(address, INDEX.as_pointer())


@instruction(types.int64, types.int64)
def _look(emit: Emitter, address: Any) -> Any:
    return emit.builder.load_atomic(_word(emit, address), "acquire", WORD)


@instruction(types.void, types.int64, types.int64)
def _post(emit: Emitter, address: Any, value: Any) -> None:
    emit.builder.store_atomic(value, _word(emit, address), "release", WORD)


@instruction(types.int64)
def _nanoseconds(emit: Emitter) -> Any:
    builder = emit.builder
    time = cgutils.alloca_once(builder, INDEX, size=2)
    emit.call(_CLOCK, INT32, time, INT32(1))
    rest = builder.trunc(builder.load(builder.gep(time, [INDEX(1)])), INT32)
    return builder.add(builder.mul(builder.load(time), INDEX(10**9)), builder.zext(rest, INDEX))


@instruction(types.void, types.int64)
def _idle(emit: Emitter, spins: Any) -> None:
    with emit.builder.if_then(emit.builder.icmp_signed(">", spins, INDEX(_SPINS))):
        emit.call(_YIELD, INT32)
    emit.pause()


@inline
def _take_shares(commands: int, team: int, threads: int, thread: int) -> int:
    """Each thread owns one run of them, whose data it tends to have from the command before."""
    taken = step = claiming = 0
    while step < threads:
        owner = (thread + step) % threads
        place = team + (2 + owner) * _LINE
        # A look comes first, so that a spent ticket's line is not pulled from cache to cache.
        ticket = fetch_and_add(place, 1) if claiming else _look(place)
        number = ticket >> _COUNT_BITS
        words = integers(commands + max(number - 1, 0) * COMMAND_WORDS * WORD)
        items, size = words[2], words[3]
        shares = (items + size - 1) // size
        share = (owner * shares + threads - 1) // threads + (ticket & (1 << _COUNT_BITS) - 1)
        if number <= 0 or share * threads >= (owner + 1) * shares:
            step, claiming = step + 1, 0
        elif claiming:
            call_task(words[0], words[1], share * size, min((share + 1) * size, items), thread)
            taken += 1
        else:
            claiming = 1
    return taken


@inline
def _follow(commands: int, team: int, threads: int, thread: int) -> None:
    number = seen = spins = 0
    while number >= 0:
        if number == seen:
            spins += 1
            _idle(spins)
        else:
            seen, spins = number, 0
            fetch_and_add(team + _LINE, _take_shares(commands, team, threads, thread))
        number = _look(team + (2 + thread) * _LINE) >> _COUNT_BITS


@inline
def _lead(commands: int, count: int, state: int, team: int, threads: int, thread: int) -> None:
    start, done, own, total, waited = _nanoseconds(), 0, 0, 0, 0
    while done < count:
        words = integers(commands + done * COMMAND_WORDS * WORD)
        if words[4] and words[4] != integers(state)[BRANCH]:
            pass
        elif threads == 1 or words[3] >= words[2]:
            call_task(words[0], words[1], 0, words[2], thread)
        else:
            for owner in range(threads):
                _post(team + (2 + owner) * _LINE, done + 1 << _COUNT_BITS)
            total += -(-words[2] // words[3])
            own += _take_shares(commands, team, threads, thread)
            since, spins = _nanoseconds(), 0
            while _look(team + _LINE) < total - own:
                spins += 1
                _idle(spins)
            waited += _nanoseconds() - since
        if integers(state)[FAILED]:
            break
        done += 1
        if integers(team)[_DEADLINE] and _nanoseconds() > integers(team)[_DEADLINE]:
            break
    for owner in range(threads):
        _post(team + (2 + owner) * _LINE, _DISMISSED)
    report = integers(team)
    report[_DONE], report[_WORKED] = done, _nanoseconds() - start - waited
    report[_OWN_SHARES], report[_ALL_SHARES] = own, total


@routine
def _take_part(commands: int, count: int, state: int, team: int, threads: int, thread: int) -> None:
    # Not by number, since a threading layer may run the threads' turns one after another.
    if fetch_and_add(team + _ARRIVALS * WORD, 1):
        _follow(commands, team, threads, thread)
    else:
        _lead(commands, count, state, team, threads, thread)


def _run_alone(commands: int, count: int, state: int) -> int:
    words = np.zeros(3 * _LINE // WORD, np.int64)
    _take_part(commands, count, state, words.ctypes.data, 1, 0)
    return words[_DONE]


def _run_together(commands: int, count: int, state: int, threads: int, credit: int) -> int:
    """A negative count says that more commands are to be run."""
    words = np.zeros((2 + threads) * _LINE // WORD, np.int64)
    team, start = words.ctypes.data, _nanoseconds()
    if integers(credit)[0] >= 0:
        for thread in numba.prange(threads):
            _take_part(commands, count, state, team, threads, thread)
        spent = _nanoseconds() - start
        alone = words[_WORKED] * min((words[_ALL_SHARES] + 1) / (words[_OWN_SHARES] + 1), threads)
    else:
        # By then the debt is made up, and the rest of a long list gets the team again.
        words[_DEADLINE] = start - int(integers(credit)[0] / (_ALLOWANCE - 1))
        _take_part(commands, count, state, team, 1, 0)
        alone = spent = _nanoseconds() - start
    earned = int(_ALLOWANCE * alone) - spent
    integers(credit)[0] = max(min(integers(credit)[0] + earned, _MOST_CREDIT), -_MOST_CREDIT)
    return words[_DONE] if integers(state)[FAILED] or words[_DONE] == count else -words[_DONE]


@functools.cache
def _runner(function: Callable[..., int]) -> Callable[..., int]:
    link_callees(function)
    parallel = dict(_EXPLICIT_LOOPS) if function is _run_together else False
    options = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return cached(numba.njit(parallel=parallel, **options)(function))


def _after_fork() -> None:
    # OpenMP's threads do not survive a fork, and numba kills a child that calls on them.
    global _forked
    _forked = True


at_fork(after_in_child=_after_fork)
hold_over_forks(global_compiler_lock)


@functools.cache
def _launch_guard() -> contextlib.AbstractContextManager[Any]:
    """Start numba's threads, and return what must be held around a parallel call."""
    threads = torch.get_num_threads()
    numba.get_num_threads()
    # Starting them resets the OpenMP thread count, which torch shares.
    torch.set_num_threads(threads)
    # The `workqueue` layer aborts the process when two threads are in it.
    return threading.Lock() if numba.threading_layer() == "workqueue" else contextlib.nullcontext()


def thread_count() -> int:
    """torch's, as far as numba can follow."""
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


def run_commands(commands: int, count: int, state: int, threads: int) -> int:
    """Run the commands at an address in order. Returns how many came before one that failed."""
    if _forked or threads == 1:
        return _runner(_run_alone)(commands, count, state)
    if getattr(_thread, "count", None) != threads:
        with global_compiler_lock:
            _thread.guard = _launch_guard()
        # numba keeps this count per calling thread.
        numba.set_num_threads(threads)
        _thread.count = threads
    with _thread.guard:
        run, before = _runner(_run_together), 0
        while (done := run(commands, count - before, state, threads, _CREDIT)) < 0:
            commands, before = commands - done * COMMAND_WORDS * WORD, before - done
        return before + done
