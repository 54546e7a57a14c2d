"""Bytes and files to Batch."""

from streamdet.records.batch import Batch, Layout
from streamdet.records.decoded import Counts, Decoded, FailureWatch, Record, Reject
from streamdet.records.decoder import Decoder, infer_layout
from streamdet.records.files import FileReader, open_file
from streamdet.records.spans import Spans
from streamdet.records.survey import SAMPLE_ROWS, Survey

__all__ = [
    "SAMPLE_ROWS",
    "Batch",
    "Counts",
    "Decoded",
    "Decoder",
    "FailureWatch",
    "FileReader",
    "Layout",
    "Record",
    "Reject",
    "Spans",
    "Survey",
    "infer_layout",
    "open_file",
]
