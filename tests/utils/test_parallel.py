import numpy as np
import pytest
from numba import config

from vesseltrace.utils.parallel import map_chunks


@pytest.mark.parametrize("row_count", [0, 1, 7, 100])
def test_map_chunks_with_several_threads_keeps_the_row_order(row_count, monkeypatch):
    monkeypatch.setattr(config, "NUMBA_NUM_THREADS", 3)
    rows = np.arange(2 * row_count).reshape(row_count, 2)
    assert np.array_equal(map_chunks(np.add, rows, 2 * rows, min_chunk_size=2), 3 * rows)
