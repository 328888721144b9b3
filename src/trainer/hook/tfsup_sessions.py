"""An I/O device for TensorFlow 1's graphs, which have none.

A saver's ops are placed before its path is known, and cannot be moved once a session has them. So a save that the
parameter servers cannot do runs a copy of those ops.
"""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any, Callable, Iterator

import tensorflow as tf
from tensorflow.python.client.session import BaseSession, SessionInterface

import tfsup_sharing as sharing

FILE_OPS = {"SaveV2", "MergeV2Checkpoints", "RestoreV2", "Save", "SaveSlices"}
# Of this process alone: an imported graph may hold an earlier one's copies, on other devices.
_SCOPE = f"tfsup_{os.urandom(4).hex()}"


@contextlib.contextmanager
def _connect(session: Any) -> Iterator[tuple[list[str], Callable[[Any], Any]]]:
    """A session of our own keeps the questions out of the trainer's graph."""
    config = tf.compat.v1.ConfigProto()
    if session._config:
        config.CopyFrom(session._config)
    config.device_filters[:] = ["/job:ps"]  # or it would wait for workers that have finished
    with tf.Graph().as_default(), tf.compat.v1.Session(session.sess_str, config=config) as own:
        yield [device.name for device in own.list_devices()], own.run


@contextlib.contextmanager
def _extending(graph: Any) -> Iterator[None]:
    """Free of the scopes that the trainer is in. MonitoredTrainingSession has also finalized the graph."""
    finalized = graph.finalized
    graph._unsafe_unfinalize()
    try:
        with graph.as_default(), graph.name_scope(None), graph.device(None), graph.control_dependencies(None):
            yield
    finally:
        if finalized:
            graph.finalize()


def _copy_with_files_on(device: str, graph: Any, fetches: Any) -> Any:
    """Copies the ops that touch files, and those that follow from them. A later call finds the copies by name."""
    scope = _SCOPE + re.sub(r"\W", "_", device)
    copies: dict[str, Any] = {}

    def copy(item: Any) -> Any:
        if not isinstance(item, tf.Operation):
            return copy(item.op).outputs[item.value_index]
        if item.name not in copies:
            try:
                copies[item.name] = graph.get_operation_by_name(f"{scope}/{item.name}")
            except KeyError:
                copies[item.name] = make(item)
        return copies[item.name]

    def make(op: Any) -> Any:
        inputs, controls = [copy(each) for each in op.inputs], [copy(each) for each in op.control_inputs]
        if op.type not in FILE_OPS and not any(each.name.startswith(scope) for each in inputs + controls):
            return op
        with graph.device(device if op.type in FILE_OPS else op.device), graph.control_dependencies(controls):
            types = [output.dtype for output in op.outputs]
            return graph.create_op(
                op.type, inputs, types, op._input_types, f"{scope}/{op.name}", dict(op.node_def.attr)
            )

    with _extending(graph):
        return tf.nest.map_structure(lambda fetch: copy(graph.as_graph_element(fetch)), fetches)


class _Moved(SessionInterface):  # type: ignore[misc]
    """Stands for a session during one save or restore."""

    def __init__(self, session: Any, device: str) -> None:
        self._session, self._device = session, device

    @property
    def graph(self) -> Any:
        return self._session.graph

    def run(self, fetches: Any, feed_dict: Any = None, *args: Any, **kwargs: Any) -> Any:
        try:
            if feed_dict:  # with no path, it only reads the step
                fetches = _copy_with_files_on(self._device, self.graph, fetches)
        except Exception as error:
            sharing.say_failed(error)
        return self._session.run(fetches, feed_dict, *args, **kwargs)


def session_for(session: Any, prefix: str, writing: bool) -> Any:
    """`session`, or a stand-in that reads and writes files on the session's own task."""
    if not isinstance(session, BaseSession) or not session.sess_str:
        return session
    devices = [device.name for device in session.list_devices()]  # those of its own task come first
    if not sharing.servers_among(devices) or sharing.servers_reach(lambda: _connect(session), prefix, writing):
        return session
    device = tf.DeviceSpec.from_string(devices[0]).replace(device_type="CPU", device_index=0).to_string()
    sharing.say_moved(device, prefix)
    return _Moved(session, device)
