import pytest

from reflectrec.errors import DataError
from reflectrec.io.formats.decoder_errors import convert_decoder_errors

PanicException = type("PanicException", (BaseException,), {})


@pytest.mark.parametrize("error", [PanicException("index out of bounds"), OSError("bad footer")])
def test_decoder_failure_becomes_data_error(error):
    message = r"Cannot read a\.pq as Parquet: .* damaged"
    with pytest.raises(DataError, match=message), convert_decoder_errors("a.pq", "Parquet"):
        raise error


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, MemoryError])
def test_interrupt_and_memory_error_propagate(error_type):
    with pytest.raises(error_type), convert_decoder_errors("a.pq", "Parquet"):
        raise error_type
