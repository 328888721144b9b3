"""A chief that saves, and an evaluator as TensorFlow's guide writes one: it loads each checkpoint that appears."""

import json
import os
import sys
import time
from pathlib import Path

import tensorflow as tf

directory, last = sys.argv[1], int(sys.argv[2])
step, weights = tf.Variable(0), tf.Variable(tf.zeros([2_000_000]))
checkpoint = tf.train.Checkpoint(step=step, weights=weights)

if json.loads(os.environ["TF_CONFIG"])["task"]["type"] == "evaluator":
    writer = tf.summary.create_file_writer(f"{directory}/eval")
    for path in tf.train.checkpoints_iterator(directory):
        checkpoint.restore(path).assert_consumed()
        print(f"evaluated step {int(step)}: {float(tf.reduce_mean(weights)):.0f}", flush=True)
        Path(f"evaluated-{int(step)}").touch()
        if int(step) == last:
            break
else:
    manager = tf.train.CheckpointManager(checkpoint, directory, max_to_keep=2)
    while int(step) < last:
        step.assign_add(1)
        weights.assign_add(tf.ones_like(weights))
        manager.save()
        # Only so that the test sees every save. The last is committed after this trainer has ended.
        while int(step) < last and not Path(f"evaluated-{int(step)}").exists():
            time.sleep(0.1)
