"""The Python hook explains the errors of Keras 3 under MultiWorkerMirroredStrategy, in a gang with no store."""

import pytest

from harness.disks import start_on_own_disks
from harness.process import CACHE

pytestmark = [pytest.mark.tensorflow, pytest.mark.timeout(400)]

TUTORIAL = """
import contextlib, keras, numpy, tensorflow as tf
with tf.distribute.MultiWorkerMirroredStrategy().scope():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    model.compile("sgd", "mse")
x = numpy.ones((8, 4))
"""
HINT = "tfsup hook: Keras 3 cannot train under MultiWorkerMirroredStrategy"


@pytest.fixture
def train(tfsup, workdir):
    def run(text):
        tasks = start_on_own_disks(tfsup, workdir, 2, "--", CACHE / "venv/bin/python", "-c", TUTORIAL + text)
        for task in tasks:
            task.wait(300)
        return tasks

    return run


def test_the_hint_follows_the_error_of_fit_once(train):
    tasks = train("with contextlib.suppress(ValueError): model.fit(x, x[:, :2])\nmodel.fit(x, x[:, :2])")
    assert [task.returncode for task in tasks] == [1, 1]
    assert max(task.stderr.count(HINT) for task in tasks) == 1  # the slower task may be stopped first
    before, after = next(task.stderr for task in tasks if HINT in task.stderr).split(HINT)
    assert "\nValueError: Attempt to convert a value (PerReplica" in before
    for way in ("TF_USE_LEGACY_KERAS=1", "--export jax", "--nproc-per-node"):
        assert way in after.splitlines()[0]


@pytest.mark.rare
@pytest.mark.parametrize(
    ("call", "hints"), [("evaluate(x, x[:, :2])", 1), ("train_on_batch(x, x[:, :2])", 1), ("fit(x, x[:3])", 0)]
)
def test_a_caught_error_gets_it_too_unless_it_has_another_cause(train, call, hints):
    tasks = train(f"try: model.{call}\nexcept ValueError: print('caught')")
    assert [(task.returncode, task.stderr.count(HINT)) for task in tasks] == [(0, hints)] * 2
    assert all("caught" in task.stdout for task in tasks)
