"""Keras 3's fit on JAX, with DataParallel and BackupAndRestore. Usage: DIR"""

import os

os.environ["KERAS_BACKEND"] = "jax"
os.environ["JAX_ENABLE_PREEMPTION_SERVICE"] = "false"  # or JAX takes SIGTERM, and fit trains on

import jax
import keras
import numpy as np

import course


class Progress(keras.callbacks.Callback):  # type: ignore[misc]
    def on_train_begin(self, logs: object = None) -> None:
        course.started(int(self.model.optimizer.iterations))

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        course.stepped(int(self.model.optimizer.iterations))


keras.utils.set_random_seed(0)
keras.distribution.initialize()  # --export jax fills in the rest
keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))

model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(2)])
model.compile("adam", "mse")
x = np.random.default_rng(jax.process_index()).normal(size=(8 * course.SAVE_EVERY, 4))  # this process's share

# A save waits for all processes, so each must make one. Those of a task share a disk, and must not share a file.
backup = keras.callbacks.BackupAndRestore(f"{course.DIRECTORY}/backup-{jax.process_index()}")
epochs = course.STEPS // course.SAVE_EVERY
model.fit(x, x[:, :2], batch_size=8, epochs=epochs, shuffle=False, callbacks=[backup, Progress()], verbose=0)
course.finished(model.get_weights())
