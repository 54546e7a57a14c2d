"""Input past these limits is refused."""

MAX_RECORD_BYTES = 1 << 20
MAX_DEPTH = 16  # objects and arrays within each other
MAX_FIELDS = 4096  # in one reading, or columns in one file
MAX_READINGS = 10_000  # in one record
MAX_VALUES = 1_000_000  # in one record, counting shared fields once for each reading
MAX_NAME_BYTES = 256  # of a key, or of the path to a nested field
WORD_BYTES = 64  # of a word, as alerts show it; longer words are still told apart
