"""Fashion-MNIST in TensorFlow 1's manner, for tony.py and submarine.py: each worker builds a graph around the ps."""

import argparse
import time
from pathlib import Path

import tensorflow as tf

import fashion

v1 = tf.compat.v1

SAVE_EVERY = 50


def run(cluster: dict[str, list[str]], job: str, index: int, leads: bool, args: argparse.Namespace) -> None:
    v1.disable_eager_execution()
    server = v1.train.Server(cluster, job, index)
    if job == "ps":
        print("serving", flush=True)
        server.join()  # never returns: tfsup ends the ps once the workers have finished

    task = f"/job:{job}/task:{index}"
    with v1.device(v1.train.replica_device_setter(cluster=cluster, worker_device=task)):
        images, labels = v1.placeholder(tf.float32, [None, 28 * 28]), v1.placeholder(tf.int64, [None])
        weights = v1.get_variable("weights", [28 * 28, 10], initializer=v1.zeros_initializer())
        logits = (images / 255) @ weights
        loss = v1.losses.sparse_softmax_cross_entropy(labels, logits)
        accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.float32))
        done = v1.train.get_or_create_global_step()
        train = v1.train.AdamOptimizer(0.003).minimize(loss, done)
    saver, summary = v1.train.Saver(max_to_keep=2, save_relative_paths=True), v1.summary.scalar("loss", loss)
    unready = v1.report_uninitialized_variables()
    examples = fashion.load(args.data, "train")

    # Without the filter a session waits for every worker, even one that has finished.
    with v1.Session(server.target, config=v1.ConfigProto(device_filters=["/job:ps", task])) as session:
        if leads and args.checkpoint_dir and (latest := v1.train.latest_checkpoint(args.checkpoint_dir)):
            saver.restore(session, latest)
        elif leads:
            session.run(v1.global_variables_initializer())
        while len(session.run(unready)):
            time.sleep(0.1)
        step = saved = session.run(done)
        print(f"starting at step {step}", flush=True)

        events = v1.summary.FileWriter(args.output_dir) if leads and args.output_dir else None
        while step < args.steps:
            feed = dict(zip((images, labels), fashion.batch(examples, step, shard=0, shards=1), strict=True))
            session.run(train, feed)
            step = session.run(done)
            if leads and (step >= saved + SAVE_EVERY or step >= args.steps):
                saved = step
                if args.checkpoint_dir:
                    saver.save(session, f"{args.checkpoint_dir}/model", step, write_meta_graph=False)
                    print(f"saved step {step}", flush=True)
                if events:
                    events.add_summary(session.run(summary, feed), step)
                    events.flush()

        score = session.run(accuracy, dict(zip((images, labels), fashion.load(args.data, "t10k"), strict=True)))
        if events:
            export = Path(args.output_dir, f"model-{time.time_ns()}")  # an export needs a new directory
            v1.saved_model.simple_save(session, str(export), {"images": images}, {"logits": logits})
        print(f"finished at step {step}, accuracy {score:.1%}", flush=True)


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--checkpoint-dir", help="where the leader saves and resumes")
    parser.add_argument("--output-dir", help="for TensorBoard's events and the exported model")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="Fashion-MNIST's files")
    parser.add_argument("--steps", type=int, default=600, help="batches for all workers together to train on")
    return parser.parse_args()
