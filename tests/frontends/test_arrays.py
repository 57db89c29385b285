import io
import random
import zipfile

import numpy as np
import pytest
import safetensors.numpy

from tuner.errors import InputError
from tuner.frontends.arrays import read_arrays
from tuner.graph.tensor import DType

ARRAYS = {"layer.0/w": np.float32([[1, 2, 3], [4, 5, 6]]), "ids": np.int64([3]), "on": np.array(True)}
ARRAYS |= {half: np.array([[0.1, -3]], DType(half).numpy) for half in ("float16", "bfloat16")}
ARRAYS |= {"empty": np.zeros((0, 2), np.float32)}


def npz(arrays, save=np.savez):
    stream = io.BytesIO()
    save(stream, **arrays)
    return stream.getvalue()


def zipped(name, content):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, content)
    return stream.getvalue()


def npy_header(shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return stream.getvalue()


FILES = {
    "npz": npz(ARRAYS),
    "compressed": npz(ARRAYS, np.savez_compressed),
    "foreign layout": npz(ARRAYS | {"layer.0/w": np.asfortranarray(ARRAYS["layer.0/w"]).astype(">f4")}),
    "safetensors": safetensors.numpy.save(ARRAYS),
}


@pytest.mark.parametrize("kind", FILES)
def test_arrays_come_back_dense_and_native(kind):
    arrays = read_arrays(FILES[kind])
    assert arrays.keys() == ARRAYS.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, ARRAYS[name], strict=True)
        assert array.flags.c_contiguous


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "neither"),
        (npz({"w": np.array([{}], object)}), "'w'.*allow_pickle"),
        (zipped("model/data.pkl", b""), "not an .npz file"),
        (zipped("w.npy", npy_header((2**40, 2**10))), "cannot read 'w'"),
        (FILES["safetensors"].replace(b'"I64"', b'"X64"'), "cannot read the .safetensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(data, cause):
    with pytest.raises(InputError, match=cause):
        read_arrays(data)


@pytest.mark.parametrize("kind", FILES)
def test_files_cut_short_are_refused(kind):
    for length in random.Random(0).sample(range(len(FILES[kind])), 50):
        with pytest.raises(InputError):
            read_arrays(FILES[kind][:length])
