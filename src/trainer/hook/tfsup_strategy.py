"""Explains why Keras 3 fails under MultiWorkerMirroredStrategy. Its own errors name neither of the two."""

from __future__ import annotations

import atexit
import contextlib
import functools
import sys
from typing import Any

from tfsup_say import say_once

_HINT = (
    "Keras 3 cannot train under MultiWorkerMirroredStrategy. Either install tf-keras, set TF_USE_LEGACY_KERAS=1 and "
    "use tf.keras; or drop the strategy for keras.distribution, with KERAS_BACKEND=jax and --export jax, or "
    "KERAS_BACKEND=torch and --nproc-per-node"
)
# As it builds the model from a batch, and as it reduces the metrics of a step.
_SIGNS = ("PerReplica", "Invalid reduction dimension 0 for input with 0 dimensions")


def _is_that_error(model: Any, error: ValueError) -> bool:
    many_workers = sys.modules["tensorflow"].distribute.MultiWorkerMirroredStrategy
    return isinstance(model.distribute_strategy, many_workers) and any(sign in str(error) for sign in _SIGNS)


def _explain(owner: type, method: str) -> None:
    original = getattr(owner, method)

    @functools.wraps(original)
    def explained(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(self, *args, **kwargs)
        except ValueError as error:
            with contextlib.suppress(Exception):
                if _is_that_error(self, error):
                    atexit.register(say_once, "strategy", _HINT)  # below the traceback, whoever prints that
            raise

    setattr(owner, method, explained)


def install(keras: Any) -> None:
    if int(keras.__version__.split(".")[0]) < 3 or keras.backend.backend() != "tensorflow":
        return
    trainer = next(each for each in keras.Model.__mro__ if "fit" in vars(each))
    for method in ("fit", "evaluate", "train_on_batch", "test_on_batch"):
        _explain(trainer, method)
