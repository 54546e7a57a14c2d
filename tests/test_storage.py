import numpy as np
import safetensors.numpy

from streamdet.storage import Format

FORMAT = Format("thing", 1, str)


def test_the_safetensors_library_reads_every_kind_of_array_as_it_was_packed():
    values = np.arange(-6, 9).reshape(3, 5)
    kinds = bool, np.int8, np.uint8, np.int16, np.int32, np.int64, np.float32, np.float64
    arrays = {kind.__name__: values.astype(kind) for kind in kinds}
    arrays |= {"empty": np.zeros((4, 0, 2), np.float32), "strided ü": values.T[::2]}
    read = safetensors.numpy.load(FORMAT.pack("hello", arrays))
    assert read.keys() == {*arrays, "header"}
    for name, array in arrays.items():
        np.testing.assert_array_equal(read[name], array, strict=True)


def test_pieces_do_not_copy_the_arrays():
    array = np.ones((100, 7))
    largest = max(FORMAT.pieces("hello", {"array": array}), key=len)
    assert len(largest) == array.nbytes
    assert np.shares_memory(np.asarray(largest), array)
