"""Replays a trace under two real supervisors, each on its own disk, and judges what their store restores."""

import contextlib
import itertools
import marshal
import os
import signal
import socket
import struct
import sys
import time
from pathlib import Path

from harness.disks import start_on_own_disks
from harness.process import DEADLINE, ROOT, wait_until
from harness.puppet import find
from harness.traces import TASKS, load_trace, pull_views, whole_saves

# A larger write is cut in two, as it would be with a model of real size.
LARGEST_WHOLE_WRITE = 1024


class Trace:
    """A point is the number of operations that have been done."""

    def __init__(self, name, late):
        self.operations = []
        for operation in load_trace(name, late):
            if operation.name == "write" and len(operation.arguments[2]) > LARGEST_WHOLE_WRITE:
                file, offset, data = operation.arguments
                half = len(data) // 2
                self.operations.append(operation._replace(arguments=(file, offset, data[:half])))
                operation = operation._replace(arguments=(file, offset + half, data[half:]))
            self.operations.append(operation)
        self.saves = whole_saves(self.operations)
        self.has_steps = any(operation.name == "step" for operation in self.operations)
        self.in_background = name.endswith("-async")
        self.begins, self.ends, self.stepped = [], [], []
        for save in range(len(self.saves)):
            own = [index for index, one in enumerate(self.operations) if one.save == save and one.name != "step"]
            self.begins.append(own[0])
            self.ends.append(own[-1] + 1)
            self.stepped.append(max(self._after_next_step(task, own[-1]) for task in TASKS))

    def _after_next_step(self, task, start):
        steps = (index for index, one in enumerate(self.operations) if (one.task, one.name) == (task, "step"))
        return next((index + 1 for index in steps if index > start), len(self.operations) + 1)

    def kills(self, save):
        """Points and victims: each task before each of its file operations, and after the save and the next steps.

        Of a run of writes to one file, the first, the second, the middle one and the last count.
        """
        found = []
        for task in TASKS:
            own = [(index, one) for index, one in enumerate(self.operations) if one[:2] == (task, save)]
            own = [(index, one) for index, one in own if one.name != "step"]
            for _, run in itertools.groupby(
                own, lambda pair: pair[1].name == "write" and pair[1].arguments[:1] or pair
            ):
                points = [index for index, _ in run]
                found += [(point, task) for point in {*points[:2], points[len(points) // 2], points[-1]}]
            found += [(point, task) for point in (self.ends[save], self.stepped[save]) if point <= len(self.operations)]
        return sorted(found)

    def newest_safe(self, point):
        """The last save that a step on both tasks has followed, or -1. With no steps, the next save stands for one."""
        marks = self.stepped if self.has_steps else [begin + 1 for begin in self.begins[1:]]
        return max((save for save, mark in enumerate(marks) if mark <= point), default=-1)

    def identify(self, views):
        """The save that both views hold whole, with nothing beside it but files of older saves."""
        faults = []
        for save in reversed(range(len(self.saves))):
            wrong = set()
            for task, view in enumerate(views):
                older = {item for whole in self.saves[:save] for view in whole for item in view.items()}
                needed = self.saves[save][task].items()
                wrong |= {f"worker-{task} lacks {path}" for path, _ in needed - view.items()}
                wrong |= {f"worker-{task} has a stray {path}" for path, _ in view.items() - needed - older}
            if not wrong:
                return save
            faults.append((len(wrong), f"nearest to save {save}, but {', '.join(sorted(wrong))}"))
        raise AssertionError(f"what is restored is no whole save: {min(faults)[1]}")


class Replay:
    """A job in `folder`, whose trainers have started and wait for operations."""

    def __init__(self, tfsup, folder, trace, *options):
        self._tfsup, self._folder, self._trace = tfsup, folder, trace
        self.point = 0
        self._saves = {}  # by generation
        self._links = []
        self.tasks = []
        self._options = options

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            doors = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in TASKS]
            for task, door in enumerate(doors):
                door.bind(f"{self._folder}/door-{task}")
                door.listen()
                door.settimeout(DEADLINE)
            self.tasks = start_on_own_disks(
                *(self._tfsup, self._folder, 2, "--checkpoint-url=store", "--checkpoint-keep=100", *self._options),
                *("--log-level=debug", "--python-hook=off", "--", sys.executable, "-S"),
                *(ROOT / "tests/programs/replayer.py", "%checkpoint_path%", "door-"),
                cwd=self._folder,
            )
            self._links = [door.accept()[0] for door in doors]
        return self

    def __exit__(self, *_):
        for task in self.tasks:
            if task.returncode is None:
                task.kill()
        for link in self._links:
            link.close()

    def play(self, point):
        for operation in self._trace.operations[self.point : point]:
            link = self._links[operation.task]
            link.sendall(marshal.dumps((operation.name, *operation.arguments)))
            assert link.recv(1), f"the trainer failed at {operation}"
            self.point += 1

    @contextlib.contextmanager
    def lagging(self, task):
        """That task's watcher sees nothing until the end of the block, as on a machine that is overloaded."""
        helper = find(self.tasks[task], "tfsup-store")
        os.kill(helper, signal.SIGSTOP)
        yield
        os.kill(helper, signal.SIGCONT)

    def settle(self):
        """Waits until all of tfsup sleeps, and so has seen what was done."""

        def family(pid):
            yield pid
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                yield from family(child)

        def sleeps():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                threads = (path for task in self.tasks for pid in family(task.pid) for path in _stats(pid))
                return all(path.read_text().rsplit(")", 1)[1].split()[0] in "ST" for path in threads)

        # Twice, since a process that was looked at may be woken by one that was not yet.
        wait_until(lambda: sleeps() and sleeps(), what="tfsup to rest", interval=0.002)

    def train(self):
        """The time between two saves. Where no steps are reported, it is all that tells them apart."""
        self.settle()
        for _ in range(0 if self._trace.has_steps else 2):
            time.sleep(0.06)
            self.settle()

    def kill(self, task):
        """Kills that task's trainer. tfsup stops the other, and ends the job."""
        credentials = self._links[task].getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        os.kill(struct.unpack("3i", credentials)[0], signal.SIGKILL)
        assert [task.wait() for task in self.tasks] == [137, 137]

    def stored(self):
        """The save of each generation, oldest first. Fails if one is no whole save, or older than the one before."""
        for path in sorted(self._folder.glob("store/commits/[0-9]*.json")):
            if (generation := int(path.stem)) not in self._saves:
                views = pull_views(self._tfsup, self._folder, f"store#{generation}")
                self._saves[generation] = self._trace.identify(views)
        saves = list(self._saves.values())
        assert saves == sorted(saves)
        return saves

    def wait_for_commit(self, save):
        wait_until(lambda: save in self.stored(), what=f"a commit of save {save}", interval=0.005)


def _stats(pid):
    return [Path(f"/proc/{pid}/task/{thread}/stat") for thread in os.listdir(f"/proc/{pid}/task")]
