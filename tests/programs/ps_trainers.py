"""Trainers with parameter servers, as TensorFlow's tutorials write them: ps_trainers.py KIND CHECKPOINTS OUTPUT HALT

Each prints a digest of its variables when it starts and after each save. At step HALT it waits to be killed.
"""

import hashlib
import json
import os
import sys
import time

import numpy as np
import tensorflow as tf

KIND, CHECKPOINTS, OUTPUT, HALT = *sys.argv[1:4], int(sys.argv[4])
STEPS, SAVE_EVERY = 12, 4
X = np.random.default_rng(0).normal(size=(16, 4)).astype("float32")
Y = X.sum(axis=1, keepdims=True)
resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
v1 = tf.compat.v1


def report(what, step, values):
    digest = hashlib.sha256(b"".join(np.asarray(value).tobytes() for value in values)).hexdigest()[:16]
    print(f"{what} step {int(step)} with {digest}", flush=True)
    if what == "saved" and step == HALT:
        time.sleep(3600)


def assert_on_both_servers(variables):
    places = {tf.DeviceSpec.from_string(variable.device) for variable in variables}
    assert {(place.job, place.task) for place in places} == {("ps", 0), ("ps", 1)}


def new_model():
    layers = tf.keras.layers
    return tf.keras.Sequential([layers.Dense(8, "relu", input_shape=(4,)), layers.Dense(1)])


def manager():
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        model, optimizer = new_model(), tf.keras.optimizers.legacy.Adam()
    assert_on_both_servers(model.variables)

    @tf.function
    def step():
        def replica():
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(X) - Y) ** 2)
            optimizer.minimize(loss, model.trainable_variables, tape=tape)

        strategy.run(replica)

    def values():
        return model.variables + [optimizer.get_slot(each, slot) for each in model.variables for slot in "mv"]

    with strategy.scope():
        checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer)
        saves = tf.train.CheckpointManager(checkpoint, CHECKPOINTS, max_to_keep=2)
        checkpoint.restore(saves.latest_checkpoint)
    step.get_concrete_function()  # makes the optimizer's slots
    report("starting at", optimizer.iterations, values())
    while optimizer.iterations < STEPS:
        for _ in range(SAVE_EVERY):
            coordinator.schedule(step)
        coordinator.join()
        saves.save(optimizer.iterations)
        report("saved", optimizer.iterations.numpy(), values())

    tf.saved_model.save(model, OUTPUT)
    with strategy.scope():
        loaded = tf.saved_model.load(OUTPUT)
    assert_on_both_servers(loaded.variables)
    report("exported", STEPS, model.variables)
    report("loaded", STEPS, loaded.variables)


def fit():
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    with strategy.scope():
        model = new_model()
        model.compile(tf.keras.optimizers.legacy.Adam(), "mse")
    assert_on_both_servers(model.variables)

    class Report(tf.keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            report("starting at", model.optimizer.iterations, model.variables)

        def on_epoch_end(self, epoch, logs=None):
            report("saved", model.optimizer.iterations.numpy(), model.variables)

    data = tf.data.Dataset.from_tensor_slices((X, Y)).repeat().batch(8)
    callbacks = [tf.keras.callbacks.BackupAndRestore(CHECKPOINTS), Report()]
    model.fit(data, epochs=STEPS // SAVE_EVERY, steps_per_epoch=SAVE_EVERY, callbacks=callbacks, verbose=0)
    model.save(OUTPUT)
    report("exported", STEPS, model.variables)


def build_graph():
    v1.disable_eager_execution()
    server = v1.train.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id)
    with v1.device(v1.train.replica_device_setter(cluster=resolver.cluster_spec(), worker_device="/job:worker/task:0")):
        output = X @ v1.get_variable("first", [4, 8]) @ v1.get_variable("second", [8, 1])
        step = v1.train.get_or_create_global_step()
        train = v1.train.AdamOptimizer().minimize(tf.reduce_mean((output - Y) ** 2), step)
    assert_on_both_servers(v1.global_variables())
    return server, step, train


def session():
    server, step, train = build_graph()
    variables = v1.global_variables()
    with v1.train.MonitoredTrainingSession(server.target, checkpoint_dir=CHECKPOINTS, save_checkpoint_steps=1) as run:

        def read(fetches):
            return run.run_step_fn(lambda step_context: step_context.session.run(fetches))

        report("starting at", read(step), read(variables))
        while read(step) < STEPS:
            run.run(train)
            report("saved", read(step), read(variables))


def try_cases(cases):
    """Each case saves under a prefix, and some restore too. OUTPUT is a directory that all tasks share."""
    results = {}
    for name, case in cases.items():
        try:
            case()
            results[name] = "ok"
        except (tf.errors.OpError, ValueError) as error:
            results[name] = type(error).__name__
    print("results:", json.dumps(results), flush=True)


def eager_cases():
    with tf.distribute.ParameterServerStrategy(resolver).scope():
        variables = [tf.Variable(1.0), tf.Variable(2.0)]
    assert_on_both_servers(variables)
    checkpoint = tf.train.Checkpoint(variables=variables)

    def round_trip(prefix, write=checkpoint.write, **options):
        saved = [variable.assign_add(1).numpy() for variable in variables]
        write(prefix, **options)
        checkpoint.sync()
        for variable in variables:
            variable.assign(0)
        checkpoint.read(prefix).assert_consumed()
        assert [variable.numpy() for variable in variables] == saved

    def on_chosen_device():
        options = tf.train.CheckpointOptions(experimental_io_device="/job:ps/task:1")
        checkpoint.write(f"{CHECKPOINTS}/chosen", options=options)

    def with_own_options():
        options = tf.train.CheckpointOptions(enable_async=True)
        round_trip(f"{CHECKPOINTS}/async", options=options)
        assert options.experimental_io_device is None

    try_cases(
        {
            "shared": lambda: round_trip(f"{OUTPUT}/new/eager"),
            "odd name": lambda: checkpoint.write(f"{OUTPUT}/[1]/eager"),
            "url": lambda: round_trip(f"file://{OUTPUT}/url"),
            "mark": lambda: print("shared cases done", file=sys.stderr, flush=True),
            "own": lambda: round_trip(f"{CHECKPOINTS}/own"),
            "again": lambda: round_trip(f"{CHECKPOINTS}/own"),
            "function": lambda: round_trip(f"{CHECKPOINTS}/function", tf.function(lambda path: checkpoint.write(path))),
            "async": with_own_options,
            "chosen": on_chosen_device,
        }
    )


def graph_cases():
    server, _, train = build_graph()
    variables = v1.global_variables()
    sharded, plain, objects = v1.train.Saver(sharded=True), v1.train.Saver(), tf.train.Checkpoint(all=variables)
    with v1.device("/job:ps/task:1"):
        chosen = v1.train.Saver()
    run = v1.Session(server.target)
    run.run(v1.global_variables_initializer())

    def round_trip(save, restore):
        run.run(train)
        saved = run.run(variables)
        path = save()
        run.run(train)
        restore(path)
        assert all(np.array_equal(a, b) for a, b in zip(run.run(variables), saved, strict=True))

    def with_saver(saver, prefix):
        round_trip(lambda: saver.save(run, prefix), lambda path: saver.restore(run, path))

    def adds_no_ops(prefix):
        count = len(run.graph.get_operations())
        with_saver(sharded, prefix)
        assert len(run.graph.get_operations()) == count

    def with_objects():
        with run.as_default():
            round_trip(lambda: objects.write(f"{CHECKPOINTS}/objects"), lambda at: objects.read(at).run_restore_ops())

    def imported():
        with tf.Graph().as_default(), v1.Session(server.target) as other:
            saver = v1.train.import_meta_graph(f"{CHECKPOINTS}/sharded.meta")
            saver.restore(other, saver.save(other, f"{CHECKPOINTS}/imported"))

    def export():
        builder = v1.saved_model.Builder(f"{CHECKPOINTS}/export")
        builder.add_meta_graph_and_variables(run, ["serve"], clear_devices=True)
        builder.save()
        with tf.Graph().as_default(), v1.Session() as alone:
            v1.saved_model.load(alone, ["serve"], f"{CHECKPOINTS}/export")
            assert np.array_equal(alone.run(v1.global_variables()[0]), run.run(variables[0]))

    try_cases(
        {
            "shared": lambda: adds_no_ops(f"{OUTPUT}/graph"),
            "mark": lambda: print("shared cases done", file=sys.stderr, flush=True),
            "sharded": lambda: with_saver(sharded, f"{CHECKPOINTS}/sharded"),
            "again": lambda: adds_no_ops(f"{CHECKPOINTS}/sharded"),
            "plain": lambda: with_saver(plain, f"{CHECKPOINTS}/plain"),
            "objects": with_objects,
            "imported": imported,
            "export": export,
            "chosen": lambda: chosen.save(run, f"{CHECKPOINTS}/chosen"),
        }
    )


if os.environ["TFSUP_TASK_IS_CHIEF"] == "1":
    globals()[KIND]()
else:
    tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id, protocol="grpc").join()
