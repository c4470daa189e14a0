"""Data frames as Parquet, which keeps their types. No frame library is imported until one is given."""

import importlib
import io
from typing import Any, Protocol

from telha.errors import invalid_input


class Frame(Protocol):
    """A pandas or Polars frame, an Arrow table, or whatever else offers Arrow's stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


def _is_from(library: str, frame: object) -> bool:
    return any(kind.__module__.partition(".")[0] == library for kind in type(frame).__mro__)


def to_parquet(frame: Any) -> bytes:
    file = io.BytesIO()
    if _is_from("polars", frame) and hasattr(frame, "write_parquet"):
        frame.write_parquet(file)
        return file.getvalue()
    is_pandas = _is_from("pandas", frame) and hasattr(frame, "columns")
    if not is_pandas and not hasattr(frame, "__arrow_c_stream__"):
        kind = type(frame).__name__
        advice = "; collect it first" if kind == "LazyFrame" else ""
        raise invalid_input(f"a source is bytes, a path, a data frame or an Arrow table, not {kind}{advice}")
    try:
        arrow, parquet = importlib.import_module("pyarrow"), importlib.import_module("pyarrow.parquet")
    except ImportError as error:
        raise ImportError("loading this frame needs pyarrow: pip install 'telha[frames]'") from error
    try:
        if is_pandas:
            # An unnamed index of integers only numbers the rows. Any other is data.
            is_data = frame.index.names != [None] or frame.index.dtype.kind not in "iu"
            frame = arrow.Table.from_pandas(frame, preserve_index=is_data).to_reader()
        batches = arrow.RecordBatchReader.from_stream(frame)
        with parquet.ParquetWriter(file, batches.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
    except (arrow.ArrowException, ValueError) as error:
        raise invalid_input(f"the frame cannot be written as Parquet: {error}") from error
    return file.getvalue()
