"""Tells of an Orbax saver that cannot work: each copy of its directory needs one primary host, and no more.

A primary host makes a file, and others look for it. They talk through JAX's coordinator, at a point where Orbax has
them wait for each other anyway.
"""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
from typing import Any

from orbax.checkpoint._src.multihost import multihost

from tfsup_say import say_once

_PATIENCE_MS = 30_000  # for a process that has no hook, and so never answers
_NOTHING = "-"
_MEND = "make the first process on each disk its primary_host, in Orbax's multiprocessing options and handlers"
_checked: set[str] = set()


def _make_probe(stack: contextlib.ExitStack, directory: str) -> str:
    folder = directory
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    try:
        # No commit takes a file of such a name.
        probe = stack.enter_context(tempfile.NamedTemporaryFile(prefix=".tfsup-", suffix=".tmp", dir=folder))  # noqa: SIM115
    except OSError:
        return _NOTHING
    return os.path.relpath(probe.name, directory)


def _fault(directory: str, own: int, is_primary: bool, other: int, probe: str) -> str:
    """What follows from a look for the probe of `other`."""
    if other == own or probe == _NOTHING:
        return _NOTHING
    seen = os.path.exists(os.path.normpath(os.path.join(directory, probe)))
    if not is_primary and not seen:
        return (
            f"Orbax will hang when it saves to {directory}, since JAX process {own} does not share it with the "
            f"primary host; {_MEND}, or share the directory"
        )
    if is_primary and seen and not os.path.dirname(probe):  # a parent may hold a directory for each
        return (
            f"Orbax's saves to {directory} will collide, since JAX processes {min(own, other)} and {max(own, other)} "
            f"share it and both are primary hosts; {_MEND}"
        )
    return _NOTHING


def _check(saver: Any, path: Any) -> None:
    options = saver._multiprocessing_options
    primary, processes = options.primary_host, sorted(options.active_processes or range(multihost.process_count()))
    key = f"tfsup_shares_{hash((primary is None, *processes))}"  # processes may differ in their primary host
    if "://" in os.fspath(path) or len(processes) < 2 or key in _checked:
        return
    _checked.add(key)
    client, own, directory = multihost.get_jax_distributed_client(), multihost.process_index(), os.path.abspath(path)

    def ask(what: str) -> str:
        return str(client.blocking_key_value_get(f"{key}-{what}", _PATIENCE_MS))

    # The processes of a task have numbers in a row, so a neighbour is the likeliest to share a disk.
    is_primary, neighbour = primary in (None, own), processes[processes.index(own) - 1]
    other = neighbour if primary is None else processes[0] if is_primary else primary
    with contextlib.ExitStack() as stack:
        client.key_value_set(f"{key}-probe-{own}", _make_probe(stack, directory) if is_primary else _NOTHING)
        client.key_value_set(f"{key}-fault-{own}", _fault(directory, own, is_primary, other, ask(f"probe-{other}")))
        if own == processes[0]:
            stack.callback(client.key_value_set, f"{key}-done", _NOTHING)
            for fault in [ask(f"fault-{each}") for each in processes]:
                if fault != _NOTHING:
                    say_once("orbax", fault)
        elif is_primary:
            ask("done")  # until then another may look for the probe


def _check_before_save(owner: Any) -> None:
    save = owner.save

    @functools.wraps(save)
    def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(Exception):
            _check(self, args[0] if args else kwargs["directory"])
        return save(self, *args, **kwargs)

    owner.save = checked


def install(orbax: Any) -> None:
    make = orbax.CheckpointManager.__init__

    @functools.wraps(make)
    def make_and_check(self: Any, *args: Any, **kwargs: Any) -> None:
        make(self, *args, **kwargs)
        with contextlib.suppress(Exception):
            if not self._options.read_only:
                _check(self, self.directory)

    orbax.CheckpointManager.__init__ = make_and_check
    # These learn their path only when they save.
    _check_before_save(orbax.Checkpointer)
    _check_before_save(orbax.AsyncCheckpointer)
