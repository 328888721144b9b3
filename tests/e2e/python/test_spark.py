"""tfsup.spark, from the installed wheel, on real Spark."""

import re
import shutil
import signal
import textwrap

import pytest

from harness.process import CACHE, ROOT, wait_until
from harness.trainers import EXAMPLES
from harness.wheel import site_packages

pytestmark = pytest.mark.scheduler

CASES = ROOT / "tests/programs/spark_cases.py"
# Spark comes without bytecode, which takes seconds to make at every import.
KEEP_BYTECODE = {"PYTHONDONTWRITEBYTECODE": None}
# These JVMs live too briefly for their optimizing compiler to pay off.
THRIFTY_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def make_spark_home(home):
    """Spark's workers write under SPARK_HOME, so it cannot be the installed one."""
    (home / "conf").mkdir(parents=True)
    for name in ("bin", "jars"):
        (home / name).symlink_to(site_packages(CACHE / "spark") / "pyspark" / name)

    def discovery(name, script):
        (home / name).write_text(f"""#!/bin/sh\n{script}\necho '{{"name": "gpu", "addresses": ['"$gpus"']}}'\n""")
        (home / name).chmod(0o755)
        return home / name

    of_workers = f"""if mkdir {home}/first 2>/dev/null; then gpus='"4","5"'; else gpus='"6","7"'; fi"""
    settings = {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.ui.enabled": "false",
        "spark.worker.resource.gpu.discoveryScript": discovery("worker-gpus", of_workers),
        "spark.driver.resource.gpu.discoveryScript": discovery("driver-gpus", """gpus='"8","9"'"""),
        **{f"spark.{who}.resource.gpu.amount": 2 for who in ("worker", "executor", "task", "driver")},
    }
    (home / "conf/spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
    return home


@pytest.mark.tensorflow
@pytest.mark.timeout(1500)
def test_every_case_on_one_cluster(installed, programs, workdir, fake_gpus):
    (workdir / "tmp").mkdir()
    env = {
        "SPARK_HOME": make_spark_home(workdir / "spark"),
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "PYSPARK_PYTHON": installed.python,
        "TMPDIR": workdir / "tmp",
        "JAVA_TOOL_OPTIONS": f"{THRIFTY_JVM} -Djava.io.tmpdir={workdir}/tmp",
        "OPENBLAS_NUM_THREADS": 1,
        **fake_gpus(count=10),
        # As in an image that was made for another scheduler.
        "TFSUP_PS": "127.0.0.1:1",
        "OMPI_COMM_WORLD_RANK": "5",
        "CUDA_VISIBLE_DEVICES": "0",
    }
    driver = programs.run(
        *("spark/bin/spark-submit", "--py-files", EXAMPLES / "fashion.py", shutil.copy(CASES, workdir), EXAMPLES),
        env=installed.env | KEEP_BYTECODE | env,
        timeout=1400,
    )

    passed = re.findall(r"^passed (\w+)", driver.stdout, re.MULTILINE)
    assert passed == re.findall(r"^def (case_\w+)", CASES.read_text(), re.MULTILINE), driver.stdout
    assert int(re.search(r"^2 replicas trained from step 0 to an accuracy of (\d+)%", driver.stdout, re.M)[1]) > 70
    assert programs.run("tfsup", "checkpoint", "pull", "store", "pulled", env=installed.env).returncode == 0
    assert (workdir / "pulled/ckpt-100.index").exists()


@pytest.fixture
def driver(installed, programs, workdir):
    """Starts a script in which `local` makes a runner that needs no cluster."""

    def start(script):
        head = """
            import functools, os, sys, threading, time
            from tfsup.spark import MirroredStrategyRunner
            local = functools.partial(
                MirroredStrategyRunner, num_slots=1, local_mode=True, use_gpu=False, use_custom_strategy=True
            )
        """
        (workdir / "driver.py").write_text(textwrap.dedent(head) + textwrap.dedent(script))
        return programs.start(installed.python, "driver.py", env=KEEP_BYTECODE | {"TMPDIR": workdir})

    return start


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("local(num_slots=0)", "ValueError: num_slots must be a whole number from 1 up, not 0"),
        ("local(num_slots='2')", "ValueError: num_slots must be a whole number from 1 up, not '2'"),
        ("local(num_slots=2)", "so num_slots must be 1, not 2"),
        ("local(options=['--grace'])", "TypeError: options must be a dict"),
        ("local(options={'token_file': 'x'})", "'token_file' cannot be set"),
        ("local(options={'grace': {}})", "options['grace'] must be text"),
        ("local().run(print, lock=threading.Lock())", "its arguments cannot be pickled"),
        ("local().run(lambda: threading.Lock())", "the function's value cannot be pickled"),
        ("local().run(lambda: os._exit(0))", "TrainingError: worker-0 ended before the function had returned"),
        ("local().run(lambda: os.kill(os.getpid(), 9))", "TrainingError: the supervisor of worker-0 exited 137"),
        ("local().run(lambda: (threading.Timer(600, print).start(), 1 / 0))", "TrainingError: worker-0 failed:"),
    ],
)
def test_a_failure_names_its_cause(driver, line, message):
    process = driver(line)
    assert process.wait() == 1
    assert message in process.stderr.rpartition('driver.py", line 7, in <module>')[2]


def test_values_options_and_output_arrive_as_they_are(driver, workdir):
    process = driver("""
        def train(text):
            print("training")
            return text, os.environ["TFSUP_CHECKPOINT_DIR"]

        options = {"checkpoint-dir": "a $(b) 'c'", "signal_group": True, "checkpoint_url": None, "rewrite": ["HUP:0"]}
        print(*local(options=options).run(train, text="%role%"))
    """)
    assert process.wait() == 0
    assert process.stdout == f"training\n%role% {workdir}/a $(b) 'c'\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_end_of_a_local_driver_stops_its_trainer(driver, workdir, number):
    process = driver("local().run(lambda: (print('up'), time.sleep(600)))")
    wait_until(lambda: "up" in process.stdout)
    assert list(workdir.glob("tfsup-spark-*"))
    process.signal(number)
    assert process.wait() == -number
    wait_until(lambda: not process.family(), what="the trainer to end")
    assert not list(workdir.glob("tfsup-spark-*"))
