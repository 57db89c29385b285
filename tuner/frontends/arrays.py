"""Reads named arrays from .npz and .safetensors files. Nothing is ever unpickled."""

import io
import zipfile

import numpy as np
import psutil
import safetensors.numpy

from tuner.errors import InputError
from tuner.graph.tensor import Array


def read_arrays(data: bytes) -> dict[str, Array]:
    """Dense, row-major and in native byte order, however they were stored."""
    if data[:4] in (b"PK\3\4", b"PK\5\6"):
        kind, read = ".npz", _read_npz
    elif data[8:9] == b"{":
        kind, read = ".safetensors", _read_safetensors
    else:
        raise InputError("the file of arrays is neither .npz nor .safetensors")
    try:
        arrays = read(data)
    except InputError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy's header parser raise a dozen unrelated types
        raise InputError(f"cannot read the {kind} file: {error}") from None
    return {name: np.asarray(array, array.dtype.newbyteorder("="), "C") for name, array in arrays.items()}


def _read_safetensors(data: bytes) -> dict[str, Array]:
    try:
        return safetensors.numpy.load(data)
    except KeyError as error:
        raise InputError(f"the .safetensors file holds type {error}, which is not supported") from None


def _read_npz(data: bytes) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if (
            size := sum(member.file_size for member in archive.infolist())
        ) > psutil.virtual_memory().available:
            raise InputError(f"the .npz file unpacks to {size / 2**30:.1f} GiB, more than the free memory")
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name == member.filename:
                raise InputError(f"this zip is not an .npz file: it holds {name!r}")
            if name in arrays:
                raise InputError(f"the .npz file holds {name!r} twice")
            with archive.open(member) as stream:
                try:
                    arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
                except (ValueError, MemoryError) as error:
                    raise InputError(f"cannot read {name!r} in the .npz file: {error}") from None
    return arrays
