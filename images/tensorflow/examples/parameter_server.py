"""Trains Fashion-MNIST under ParameterServerStrategy: the chief hands out the steps, and every other task serves it.

The tasks need no shared directory: tfsup's Python hook has the chief save the parameter servers' variables.
"""

import argparse
import time

import tensorflow as tf

import fashion


def serve(resolver: tf.distribute.cluster_resolver.ClusterResolver) -> None:
    """Never returns: tfsup ends the servers once the chief has finished."""
    server = tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id, protocol="grpc")
    print("serving", flush=True)
    server.join()


def coordinate(resolver: tf.distribute.cluster_resolver.ClusterResolver, args: argparse.Namespace) -> None:
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    examples = fashion.load(args.data, "train")
    model, optimizer, train_step = fashion.build_training(strategy)

    # A lost worker's step is run again, which the optimizer may count twice.
    done = tf.Variable(0)
    checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer, done=done)
    manager = tf.train.CheckpointManager(checkpoint, args.checkpoint_dir, max_to_keep=2)
    checkpoint.restore(manager.latest_checkpoint)
    print(f"starting at step {int(done)}", flush=True)

    for step in range(int(done) + 1, args.steps + 1):
        images, labels = fashion.batch(examples, step, shard=0, shards=1)
        coordinator.schedule(train_step, [(tf.constant(images), tf.constant(labels))])
        if step % args.save_every == 0 or step == args.steps:
            coordinator.join()
            done.assign(step)
            manager.save(step)
            print(f"saved step {step}", flush=True)
        time.sleep(args.pause)

    fashion.report(model, args.data)


def main() -> None:
    args = fashion.parse_arguments(__doc__)
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()  # reads the TF_CONFIG that tfsup wrote
    if resolver.task_type == "chief":
        coordinate(resolver, args)
    else:
        serve(resolver)


if __name__ == "__main__":
    main()
