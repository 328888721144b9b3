"""Trains Fashion-MNIST on parameter servers, in TensorFlow 1's style: python -m tfsup.hook hook_job --context JSON"""

import time
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf

import fashion


def main(server: tf.train.Server, log_dir: str, context: dict[str, Any]) -> None:
    tf.disable_v2_behavior()
    data = Path(context.get("data", "/usr/share/datasets/fashion-mnist"))
    index = server.server_def.task_index
    device = f"/job:worker/task:{index}"

    with tf.device(tf.train.replica_device_setter(worker_device=device, cluster=server.server_def.cluster)):
        images, labels = tf.placeholder(tf.float32, [None, 28 * 28]), tf.placeholder(tf.int64, [None])
        logits = images / 255 @ tf.Variable(tf.zeros([28 * 28, 10])) + tf.Variable(tf.zeros([10]))
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
        accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.float32))
        global_step = tf.train.get_or_create_global_step()
        train = tf.train.GradientDescentOptimizer(context.get("learning_rate", 0.05)).minimize(loss, global_step)

    examples = fashion.load(data, "train")
    # Without the filter, a worker that starts late would wait for ever on one that has finished.
    config = tf.ConfigProto(device_filters=["/job:ps", device])
    if index:  # MonitoredTrainingSession would look for worker 0's variables only every 30 s
        missing = tf.report_uninitialized_variables()
        with tf.Session(server.target, config=config) as probe:
            while probe.run(missing).size:
                time.sleep(0.2)
    # Worker 0 restores and saves.
    with tf.train.MonitoredTrainingSession(
        server.target,
        is_chief=index == 0,
        checkpoint_dir=log_dir,
        save_checkpoint_secs=30,
        config=config,
    ) as session:
        print(f"starting at step {session.run(global_step)}", flush=True)
        while (step := session.run(global_step)) < context.get("steps", 600):
            session.run(train, dict(zip((images, labels), fashion.batch(examples, step, 0, 1), strict=True)))
        score = session.run(accuracy, dict(zip((images, labels), fashion.load(data, "t10k"), strict=True)))
        print(f"finished at step {step}: accuracy {score:.1%}", flush=True)
