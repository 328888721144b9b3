"""--nproc-per-node: several trainers that a task's lifecycle sees as one."""

import json
import os
import pty
import re
import signal
import sys

import pytest

from harness.disks import start_on_own_disks
from harness.process import CACHE, DEADLINE, free_port, wait_until
from harness.puppet import find
from harness.trees import read_tree

IDLE = "echo ready $RANK; while :; do sleep 0.02; done"
# All of a task's trainers have come to point $1.
MEET = "meet() { touch /$W/at-$1-$RANK; until [ $(ls /$W/at-$1-* | wc -l) = $WORLD_SIZE ]; do sleep 0.02; done; }"


def lines(*tasks):
    return sorted(line for task in tasks for line in task.stdout.splitlines())


def last_line(task):
    return task.stderr.splitlines()[-1]


@pytest.fixture
def start(tfsup):
    """A task for each list of options."""

    def start(script, *each, hosts=None, env=None):
        entries = [f"{host}:{free_port()}" for host in hosts or ["127.0.0.1"] * len(each)]
        common = ("--workers", ",".join(entries), "--health=off")
        return [
            tfsup.start(*common, "--index", index, *options.split(), "--", "sh", "-c", script, env=env)
            for index, options in enumerate(each)
        ]

    return start


def codes(tasks):
    return [task.wait() for task in tasks]


@pytest.mark.torch
def test_the_variables_are_torchruns(tfsup, workdir):
    def variables(*launcher):
        job = ("local", "--num-workers=2", "--health=off", "--max-restarts=2", *launcher)
        assert tfsup.run(*job, "sh", "-c", "env -0 >env-$RANK", timeout=DEADLINE).returncode == 0
        found = [
            dict(one.split("=", 1) for one in (workdir / f"env-{n}").read_text().split("\0")[:-1]) for n in range(6)
        ]
        return [
            {name: value for name, value in env.items() if not re.match("TF|PET_|PYTHON|E2E_", name)} for env in found
        ]

    ours = variables("--nproc-per-node=3", "--")
    torchrun = (CACHE / "torch/bin/torchrun", "--nproc-per-node=3", "--max-restarts=2", "--no-python")
    # It gets only what it needs, so that nothing else of ours reaches its workers.
    bare = [f"-u{name}" for name in ours[0] if re.match("TORCH|.*RANK|.*WORLD_SIZE|ROLE_|MASTER_|OMP_", name)]
    theirs = variables("--export=torch", "--", "env", *bare, *torchrun)
    for own, other in zip(ours, theirs, strict=True):
        assert own.pop("NODE_RANK") == own["GROUP_RANK"]
        for name in ("MASTER_PORT", "TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_USE_AGENT_STORE"):
            assert (name in own, name in other) == (True, True)
            del own[name], other[name]
        del other["TORCHELASTIC_SIGNALS_TO_HANDLE"], other["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"]
        assert own == {name: value for name, value in other.items() if not name.startswith(("KMP_", "LC_CTYPE"))}


def test_tasks_may_differ_in_their_number(start):
    show = "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK/$GROUP_WORLD_SIZE ${OMP_NUM_THREADS--}"
    tasks = start(show, "--nproc-per-node=2", "--nproc-per-node=1", "--nproc-per-node=3")
    assert codes(tasks) == [0, 0, 0]
    assert [lines(task) for task in tasks] == [
        ["0/6 0/2 0/3 1", "1/6 1/2 0/3 1"],
        ["2/6 0/1 1/3 -"],
        ["3/6 0/3 2/3 1", "4/6 1/3 2/3 1", "5/6 2/3 2/3 1"],
    ]


def test_with_no_gang_all_workers_are_taken_to_run_as_many(start):
    tasks = start("echo $RANK/$WORLD_SIZE", *["--nproc-per-node=2 --gang=off"] * 2)
    assert (codes(tasks), lines(*tasks)) == ([0, 0], ["0/4", "1/4", "2/4", "3/4"])


def test_a_ps_and_the_evaluator_run_one(tfsup):
    job = tfsup.run(
        *("local", "--num-workers=2", "--num-ps=1", "--num-evaluators=1", "--nproc-per-node=2", "--health=off"),
        *("sh", "-c", "echo ${RANK--}/${WORLD_SIZE--}"),
    )
    assert lines(job) == ["evaluator-0 | -/-", "ps-0 | 4/5", *(f"worker-{n // 2} | {n}/5" for n in range(4))]


def test_the_users_own_settings_stand(tfsup):
    env = {"OMP_NUM_THREADS": 8, "TORCH_NCCL_ASYNC_ERROR_HANDLING": 0, "LOCAL_RANK": 7}
    show = "echo $LOCAL_RANK $OMP_NUM_THREADS $TORCH_NCCL_ASYNC_ERROR_HANDLING"
    assert lines(tfsup.run("--nproc-per-node=2", "sh", "-c", show, env=env)) == ["0 8 0", "1 8 0"]


@pytest.mark.parametrize(
    ("hosts", "visible", "expected"),
    [
        ([1, 1], None, ["0 0/2 0/1", "1 1/2 0/1"]),
        ([1, 2], None, ["0 0/1 0/2", "1 0/1 1/2"]),
        ([1, 2, 1, 2], None, ["0 0/2 0/2", "1 0/2 1/2", "2 1/2 0/2", "3 1/2 1/2"]),
        ([1, 1], "4,5", ["0 0/2 0/1", "1 1/2 0/1"]),
        ([1, 1], "5", ["0 0/1 0/2", "1 0/1 1/2"]),
    ],
)
def test_export_torch_alone_gives_a_local_rank_among_the_gpus(start, hosts, visible, expected):
    show = "echo $RANK $LOCAL_RANK/$LOCAL_WORLD_SIZE $NODE_RANK/$GROUP_WORLD_SIZE"
    addresses = [f"127.0.0.{host}" for host in hosts]
    tasks = start(show, *["--export=torch"] * len(hosts), hosts=addresses, env={"CUDA_VISIBLE_DEVICES": visible})
    assert (set(codes(tasks)), lines(*tasks)) == ({0}, expected)


@pytest.mark.parametrize(
    ("options", "given", "seconds"),
    [("--grace=10m", None, "400"), ("--stop-timeout=2500ms", None, "3"), ("--grace=10m", "7", "7")],
)
def test_torchrun_gets_our_time_to_stop(plan, options, given, seconds):
    env = plan(f"--export torch {options}", env={"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": given})["env"]
    assert env.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", given) == seconds


def test_jax_gets_its_numbers_and_none_of_torchs(start):
    show = "echo $JAX_PROCESS_ID/$JAX_NUM_PROCESSES $JAX_LOCAL_DEVICE_IDS ${RANK--} $JAX_COORDINATOR_ADDRESS"
    tasks = start(show, *["--nproc-per-node=2 --export=jax"] * 2, env={"CUDA_VISIBLE_DEVICES": "0,1,2,3"})
    assert codes(tasks) == [0, 0]
    rests, addresses = zip(*(line.rsplit(" ", 1) for line in lines(*tasks)), strict=True)
    assert rests == ("0/4 0,1 -", "1/4 2,3 -", "2/4 0,1 -", "3/4 2,3 -")
    assert len(set(addresses)) == 1


@pytest.mark.parametrize(("fault", "code"), [("exit 7", 7), ("kill -9 $$", 137)])
def test_the_first_failure_gives_the_code_and_every_last_line_names_it(start, workdir, fault, code):
    script = f"trap 'exit 1' TERM; {MEET}; meet 0; [ $RANK != 3 ] || {fault}; {IDLE}"
    tasks = start(script, *["--nproc-per-node=2"] * 2, env={"W": workdir})
    assert codes(tasks) == [code, code]
    for task in tasks:
        assert last_line(task).endswith(f"first cause: worker-1, rank 3 failed: its trainer exited {code}")


def test_a_lone_task_names_the_rank_too(tfsup):
    task = tfsup.run("--nproc-per-node=3", "sh", "-c", f"[ $RANK != 1 ] || exit 7; {IDLE}")
    assert task.returncode == 7
    assert last_line(task).endswith("this task, rank 1 failed: its trainer exited 7")


def test_all_restart_together(start, workdir):
    script = f"echo $TORCHELASTIC_RESTART_COUNT $RANK; [ $TFSUP_TASK_ATTEMPT = 0 ] || exit 0; {MEET}; meet 0; "
    script += "[ $RANK != 1 ] || exit 7; sleep 600"
    tasks = start(script, *["--nproc-per-node=2 --max-restarts=1"] * 2, env={"W": workdir})
    assert codes(tasks) == [0, 0]
    assert lines(*tasks) == [f"{attempt} {rank}" for attempt in range(2) for rank in range(4)]


def test_a_rank_that_has_finished_stops_no_other(tfsup):
    task = tfsup.run("--nproc-per-node=2", "sh", "-c", "[ $RANK != 0 ] || exit 0; sleep 1; echo finished")
    assert (task.returncode, task.stdout) == (0, "finished\n")


@pytest.mark.parametrize(("other", "stored"), [("sleep 0.3; exit 3", "store/model"), ("sleep 600", None)])
def test_a_mapped_code_is_a_failure_unless_all_ranks_give_it(tfsup, workdir, other, stored):
    options = ("--nproc-per-node=2", "--map-exit=3:0", "--output-dir=out", "--output-url=store")
    task = tfsup.run(*options, "sh", "-c", f"echo 1 >out/model; [ $RANK != 0 ] || exit 3; {other}")
    assert (task.returncode, (workdir / "store/model").exists()) == (0, bool(stored))


def test_the_failure_of_what_a_finished_rank_has_left_at_work_counts(tfsup):
    script = f"trap 'exit 0' TERM; if [ $RANK = 1 ]; then (sleep 0.5; exit 3) & else {IDLE}; fi"
    assert tfsup.run("--nproc-per-node=2", "--checkpoint-dir=ckpt", "sh", "-c", script).returncode == 3


def test_a_stop_that_reaches_a_rank_first_is_no_failure(tfsup):
    script = f"[ $RANK != 1 ] || {{ sleep 0.3; kill $$; }}; trap 'echo saved; exit 42' TERM; {IDLE}"
    task = tfsup.start("--nproc-per-node=2", "--max-restarts=1", "sh", "-c", script)
    task.wait_for_log("rank 1 died of SIGTERM")
    task.signal(signal.SIGTERM)
    assert (task.wait(), task.stdout.count("ready")) == (143, 1)


def test_ctrl_c_stops_all_ranks_with_one_signal(tfsup, workdir):
    (workdir / "train.py").write_text(
        "import os, time\n"
        "try:\n    open('ready-' + os.environ['RANK'], 'w'); time.sleep(600)\n"
        "except KeyboardInterrupt:\n    if os.environ['RANK'] == '1': raise\n    time.sleep(2); open('saved', 'w')\n"
    )
    master, slave = pty.openpty()
    wrapper = ["sh", "-c", f'exec "$@" <>{os.ttyname(slave)}', "sh"]  # as a session's leader, it gets that terminal
    task = tfsup.start("--nproc-per-node=2", "--max-restarts=2", sys.executable, "train.py", wrapper=wrapper)
    wait_until(lambda: len(list(workdir.glob("ready-*"))) == 2)
    os.write(master, b"\x03")
    assert (task.wait(), (workdir / "saved").exists()) == (130, True)
    os.close(master)
    os.close(slave)


@pytest.mark.parametrize("how", ["--", "-g", "--worker-cmd"])
def test_each_rank_gets_one_stop_signal_and_its_whole_time(tfsup, workdir, how):
    (workdir / "train").write_text(
        f"trap 'echo stop $RANK; sleep $((RANK * 2)); echo saved $RANK; exit 42' TERM; {IDLE}"
    )
    command = ["--worker-cmd", "sh train; echo upload"] if how == "--worker-cmd" else [how, "sh", "train"]
    task = tfsup.start("--nproc-per-node=2", "--grace=30s", *command)
    task.wait_for_log("ready", count=2)
    task.signal(signal.SIGTERM)
    assert task.wait() == 42
    assert lines(task) == [f"{word} {rank}" for word in ("ready", "saved", "stop") for rank in range(2)]


def test_after_an_exit_42_the_others_may_save(tfsup):
    script = f"trap 'sleep 2; echo saved; exit 143' TERM; [ $RANK != 0 ] || exit 42; {IDLE}"
    task = tfsup.run("--nproc-per-node=2", "sh", "-c", script)
    assert (task.returncode, lines(task)) == (42, ["ready 1", "saved"])


def test_a_rank_that_ignores_the_signal_is_killed(tfsup):
    task = tfsup.run("--nproc-per-node=2", "sh", "-c", "trap '' TERM; sleep 0.2; [ $RANK != 0 ] || exit 7; sleep 600")
    assert (task.returncode, task.family()) == (7, [])


def test_other_signals_reach_each_rank(tfsup):
    task = tfsup.start("--nproc-per-node=3", "sh", "-c", f"trap 'echo got $RANK; exit' USR1; {IDLE}")
    task.wait_for_log("ready", count=3)
    task.signal(signal.SIGUSR1)
    assert (task.wait(), task.stdout.count("got")) == (0, 3)


def test_a_command_that_is_missing_is_127(tfsup):
    task = tfsup.run("--nproc-per-node=2", "no-such-program")
    assert task.returncode == 127
    assert "cannot run no-such-program" in task.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--nproc-per-node=0", "from 1 to 256, or gpu"),
        ("--nproc-per-node=257", "past the limit of 256"),
        ("--nproc-per-node=auto", "from 1 to 256, or gpu"),
        ("--nproc-per-node=gpu --gpus=0", "would run no trainer"),
    ],
)
def test_bad_numbers_are_refused(tfsup, options, message):
    task = tfsup.run(*options.split(), "echo", "ran")
    assert (task.returncode, task.stdout) == (125, "")
    assert message in task.stderr


def test_too_few_descriptors_are_named(tfsup):
    task = tfsup.run("--nproc-per-node=64", "echo", "ran", wrapper=["prlimit", "--nofile=64"])
    assert (task.returncode, task.stdout) == (125, "")
    assert "raise `ulimit -n`" in task.stderr


def test_plan_shows_the_first_trainers_variables(plan):
    env = plan("--workers 127.0.0.1:1,127.0.0.1:2 --index 1 --nproc-per-node 4")["env"]
    assert [env[name] for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")] == ["4", "8", "4"]


class TestSaves:
    def run(self, tfsup, workdir, script):
        prelude = f"cd ckpt; {MEET}; step() {{ echo $1 >$TFSUP_STEP_FILE; }}"
        options = ("--checkpoint-url=store", "--nproc-per-node=2", "--sync-interval=10ms", "--checkpoint-keep=99")
        tasks = start_on_own_disks(tfsup, workdir, 2, *options, "sh", "-c", f"{prelude}; {script}", env={"W": workdir})
        return codes(tasks)

    def generations(self, tfsup, workdir):
        for one in sorted((workdir / "store/commits").glob("[0-9]*.json")):
            assert tfsup.run("checkpoint", "pull", f"store#{int(one.stem)}", one.stem).returncode == 0
            yield json.loads(one.read_text()), read_tree(workdir / one.stem)

    def test_each_rank_has_its_own_steps_so_a_late_one_is_waited_for(self, tfsup, workdir):
        save = "[ $RANK != 1 ] || sleep 0.5; echo $n >shard-$RANK; meet $n; step $((n + 1)); sleep 0.5"
        assert self.run(tfsup, workdir, f"step 1; meet 0; for n in 1 2 3; do {save}; done") == [0, 0]
        found = [files for _, files in self.generations(tfsup, workdir)]
        assert len(found) > 1
        for files in found:
            assert files == dict.fromkeys((f"shard-{rank}" for rank in range(4)), files["shard-0"])

    def test_a_file_that_a_failed_rank_has_closed_is_not_taken_for_whole(self, tfsup, workdir):
        first = "step 1; meet 0; printf whole-1 >shard-$RANK; meet 1; step 2; sleep 0.5"
        second = "if [ $RANK = 1 ]; then meet 2; printf cut >shard-1; exit 1; fi; printf whole-2 >shard-$RANK; meet 2"
        assert self.run(tfsup, workdir, f"trap 'sleep 0.7; exit 0' TERM; {first}; {second}; {IDLE}") == [1, 1]
        *_, (_, files) = self.generations(tfsup, workdir)
        assert len(files) == 4
        assert set(files.values()) == {b"whole-1"}

    def test_ranks_that_save_and_exit_42_one_by_one_have_their_first_save_committed(self, tfsup, workdir):
        script = "mkdir -p step-1; printf $RANK >step-1/part-$RANK; sleep 0.$((RANK * 5)); exit 42"
        options = ("--checkpoint-dir=ckpt", "--checkpoint-url=store", "--nproc-per-node=2")
        assert tfsup.run(*options, "sh", "-c", f"cd ckpt; echo 1 >$TFSUP_STEP_FILE; {script}").returncode == 42
        [(_, files)] = self.generations(tfsup, workdir)
        assert sorted(files) == ["step-1/part-0", "step-1/part-1"]


class TestGpus:
    SHOW = ("sh", "-c", "echo $RANK $LOCAL_RANK $CUDA_VISIBLE_DEVICES")

    @pytest.mark.parametrize(
        ("options", "platform", "expected"),
        [
            ([], {}, ["0 0 0,1,2", "1 1 0,1,2", "2 2 0,1,2"]),
            (["--gpus=2"], {}, ["0 0 0,1", "1 1 0,1"]),
            ([], {"CUDA_VISIBLE_DEVICES": "2"}, ["0 0 2"]),
        ],
    )
    def test_one_trainer_for_each_that_has_passed(self, tfsup, fake_gpus, options, platform, expected):
        task = tfsup.run("--nproc-per-node=gpu", *options, *self.SHOW, env={**fake_gpus(count=3), **platform})
        assert (task.returncode, lines(task)) == (0, expected)

    def test_a_gang_counts_each_tasks_own(self, start, fake_gpus):
        options = [f"--nproc-per-node=gpu --gpus={count}" for count in (3, 1)]
        tasks = start("echo $RANK/$WORLD_SIZE", *options, hosts=["127.0.0.1", "127.0.0.2"], env=fake_gpus(count=3))
        assert (codes(tasks), [lines(task) for task in tasks]) == ([0, 0], [["0/4", "1/4", "2/4"], ["3/4"]])

    def test_a_task_with_its_own_gpu_has_local_rank_0(self, tfsup, fake_gpus):
        job = ("local", "--num-workers=2", "--gpus=1", "--export=torch", "--health=off")
        assert lines(tfsup.run(*job, *self.SHOW, env=fake_gpus(count=2))) == ["worker-0 | 0 0 0", "worker-1 | 1 0 1"]

    def test_more_trainers_than_gpus_share_them(self, tfsup):
        task = tfsup.run("--nproc-per-node=3", *self.SHOW, env={"CUDA_VISIBLE_DEVICES": "4,5"})
        assert lines(task) == ["0 0 4,5", "1 1 4,5", "2 0 4,5"]
        assert task.stderr.count("3 trainers share 2 GPUs") == 1

    @pytest.mark.parametrize("told", [True, False])
    def test_each_runs_on_the_cores_near_its_gpu(self, tfsup, workdir, fake_gpus, told):
        low, high = sorted(os.sched_getaffinity(0))[:2]
        for bus, cores in (("a0", f"{high},900-903"), ("a1", f"{low}")) if told else ():
            (workdir / f"pci/devices/0000:{bus}:00.0").mkdir(parents=True)
            (workdir / f"pci/devices/0000:{bus}:00.0/local_cpulist").write_text(f"{cores}\n")
        (workdir / "pci").mkdir(exist_ok=True)
        mount = 'mount -t tmpfs none /sys/bus && cp -r pci /sys/bus && exec "$@"'
        wrapper = ["taskset", "-c", f"{low},{high}", "unshare", "--mount", "sh", "-c", mount, "sh"]
        show = "import os; print(os.environ['RANK'], sorted(os.sched_getaffinity(0)))"
        task = tfsup.run("--nproc-per-node=gpu", sys.executable, "-c", show, wrapper=wrapper, env=fake_gpus(count=2))
        assert lines(task) == ([f"0 {[high]}", f"1 {[low]}"] if told else [f"{n} {[low, high]}" for n in range(2)])


class TestOutput:
    PIECES = """
import os, random
rank = os.environ["RANK"]
chance = random.Random(rank)
for line in range(200):
    for fd in 1, 2:
        for piece in range(3):
            os.write(fd, rank.encode() * chance.choice([1, 50, 9000]))
        os.write(fd, b"\\n")
"""

    @pytest.mark.parametrize("together", [False, True])
    def test_no_line_holds_text_of_two_ranks(self, tfsup, together):
        wrapper = ["sh", "-c", 'exec "$@" 2>&1', "sh"] if together else []
        task = tfsup.run("--nproc-per-node=4", sys.executable, "-c", self.PIECES, wrapper=wrapper)
        alone = tfsup.run(sys.executable, "-c", self.PIECES, env={"RANK": 3})
        assert bool(task.stderr) != together
        for text in filter(None, (task.stdout, task.stderr)):
            assert {"".join(set(line)) for line in text.splitlines() if line} == set("0123")
        assert (task.stdout + task.stderr).count("3") == (alone.stdout + alone.stderr).count("3")

    def test_a_progress_bar_shows_at_once_and_holds_no_line_back_for_long(self, tfsup, workdir):
        bar = r"printf '\r10%%'; until [ -e seen ]; do sleep 0.02; done; printf '\r100%%\n'"
        other = "until [ -e shown ]; do sleep 0.02; done; echo loss"
        task = tfsup.start("--nproc-per-node=2", "sh", "-c", f"if [ $RANK = 0 ]; then {bar}; else {other}; fi")
        for text, answer in ("10%", "shown"), ("loss", "seen"):
            task.wait_for_log(text)
            (workdir / answer).touch()
        assert (task.wait(), task.stdout.split()) == (0, ["10%", "loss", "100%"])

    def test_last_words_with_no_newline_arrive(self, tfsup):
        task = tfsup.run("--nproc-per-node=3", "sh", "-c", "printf $RANK")
        assert lines(task) == ["0", "1", "2"]

    def test_a_slow_reader_loses_nothing(self, tfsup):
        wrapper = ["sh", "-c", '"$@" | { sleep 3; wc -c; }', "sh"]
        task = tfsup.run("--nproc-per-node=4", "sh", "-c", "yes | head -c 40000", wrapper=wrapper)
        assert task.stdout.strip() == "160000"

    def test_a_reader_that_has_gone_ends_the_writers(self, tfsup):
        task = tfsup.run("--nproc-per-node=2", "yes", wrapper=["sh", "-c", '"$@" | head -1', "sh"])
        assert task.stdout == "y\n"
        assert "exit code 141" in last_line(task)

    def test_a_full_disk_is_not_hidden(self, tfsup):
        task = tfsup.run("--nproc-per-node=2", "yes", wrapper=["sh", "-c", 'exec "$@" >/dev/full', "sh"])
        assert task.returncode == 141
        assert "cannot write the trainers' output: No space left on device" in task.stderr

    def test_a_relay_that_dies_is_replaced(self, tfsup, workdir):
        script = "echo ready; until [ -e go ]; do sleep 0.02; done; echo $RANK"
        task = tfsup.start("--nproc-per-node=2", "sh", "-c", script)
        task.wait_for_log("ready", count=2)
        os.kill(find(task, "tfsup-relay"), signal.SIGKILL)
        (workdir / "go").touch()
        assert (task.wait(), lines(task)) == (0, ["0", "1", "ready", "ready"])

    def test_a_stuck_reader_delays_no_stop(self, tfsup, workdir):
        os.mkfifo(workdir / "fifo")
        wrapper = ["sh", "-c", 'exec "$@" 1<>fifo', "sh"]
        task = tfsup.start("--nproc-per-node=2", "sh", "-c", "echo ready >&2; exec yes", wrapper=wrapper)
        task.wait_for_log("ready", count=2)
        task.signal(signal.SIGTERM)
        assert task.wait() == 143

    def test_a_terminal_stays_one(self, tfsup):
        master, slave = pty.openpty()
        wrapper = ["sh", "-c", f'exec "$@" >{os.ttyname(slave)} 2>&1', "sh"]
        task = tfsup.run("--nproc-per-node=2", "sh", "-c", "[ -t 1 -a -t 2 ] && echo yes", wrapper=wrapper)
        shown = bytearray()
        wait_until(lambda: shown.extend(os.read(master, 100)) or len(shown) >= 10)
        os.close(master)
        os.close(slave)
        assert (task.returncode, shown) == (0, b"yes\r\nyes\r\n")
