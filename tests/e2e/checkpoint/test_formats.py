"""Python's formats pass for whole when they are, and for torn when they are cut."""

import io
import pickle
import struct

import numpy as np
import pytest

from harness.process import BUILD

DRIVER = BUILD / "tests/programs/checkpoint_driver"


class FloatStorage:
    size = 4


class LongStorage:
    size = 8


def npy(array):
    out = io.BytesIO()
    np.save(out, array)
    return out.getvalue()


def first_torch_format():
    """Built by its layout, so that this test needs no PyTorch."""
    storages = {"0": (FloatStorage, 300), "1": (LongStorage, 1), "2": (FloatStorage, 50)}
    state = {"weights": storages, "rate": 0.1, "step": 70000, "seed": 1 << 40}
    parts = (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}, state, sorted(storages))
    data = (struct.pack("<q", count) + b"\x3f" * count * kind.size for kind, count in storages.values())
    return b"".join([*(pickle.dumps(part, protocol=2) for part in parts), *data])


FILES = {
    "old.pkl": pickle.dumps(list(range(1000, 1040)), protocol=2),
    "new.pickle": pickle.dumps(np.ones(999)),
    "matrix.npy": npy(np.ones((30, 7), "float32")),
    "scalar.npy": npy(np.float64(1)),
    "text.npy": npy(np.array(["abc"] * 99)),
    "objects.npy": npy(np.array([{"a": 1}] * 99)),
    "model.pt": first_torch_format(),
}


@pytest.mark.parametrize("name", FILES)
def test_a_cut_file_is_torn(programs, workdir, name):
    data = FILES[name]
    (workdir / "ckpt").mkdir()
    for length in (len(data), len(data) - 1, len(data) // 2, 30):
        (workdir / "ckpt" / name).write_bytes(data[:length])
        result = programs.run(DRIVER, "fingerprint", workdir / "ckpt")
        assert result.returncode == (length < len(data)), length
        assert ("is incomplete" in result.stdout) == (length < len(data))
