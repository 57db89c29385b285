"""What the API refuses before it reads a submission's files."""

import io

import numpy as np
import pytest

from service.api.admission import load_within
from tuner.errors import InputError
from tuner.settings import Limits
from workers.job import Submission, Task


@pytest.mark.parametrize("role", ["constants", "inputs"])
def test_compressed_arrays_count_at_their_full_size(role):
    packed = io.BytesIO()
    np.savez_compressed(packed, x=np.zeros(2**20, np.float32))
    assert packed.tell() < 2**20
    submission = Submission(Task(), b"not read", **{role: packed.getvalue()})
    with pytest.raises(InputError, match=r"unpack to 4.* MiB, past this service's limit of 1 MiB"):
        load_within(Limits(max_tensor_mib=1), submission)
