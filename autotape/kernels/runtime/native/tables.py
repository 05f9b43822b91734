"""Where things lie in the tables that Python and native code share, in 64-bit words."""

LOOPS = 4  # of an elementwise kernel; the last is vectorised

# The worker pool's state. Contended words have a cache line each.
MAX_THREADS = 256
BUSY, WORKERS, PATIENCE = 0, 1, 2  # the last is for how many nanoseconds a thread spins
RANGE, ENTRY, BLOCK = 16, 17, 18
UNFINISHED, CALLER_LOCK = 32, 33  # twice the count of chunks, plus one if the caller sleeps
SLOTS, SLOT_SIZE = 48, 16
SIZE = SLOTS + SLOT_SIZE * MAX_THREADS

PARALLEL = "autotape_parallel"  # (entry, block, chunks): how compiled code shares out a loop


class LaunchTable:
    """A planned launch."""

    # After it come the leading arguments, the inputs' positions, the outputs, and the positions to check.
    ARRAY_TYPE, NONE, NEW_ARRAY, ENTRY, CHUNKS, LEADING, INPUTS, OUTPUTS, CHECKED, GIVES_TUPLE, HEADER = (
        range(11)
    )


class SummaryTable:
    """What the summary of a call's arguments needs."""

    # All but the first are addresses of Python objects.
    NEW_ARRAY, ARRAY, HOLDER, DATA_NAME, VIEW_NAME, ID_NAME, FLOAT64, NONE = range(8)
    TUPLE, LIST, DICT, FLOAT, INT, BOOL, STR = range(8, 15)
    MOST_WORDS = 4096


class ProbeTable:
    """What the search for a number needs."""

    # All are addresses of Python objects.
    FLOAT32, FLOAT64, NO, YES, UNKNOWN = range(5)


class ShortcutTable:
    """The elementwise kernels that need no plan."""

    # A header, and then one record for each kernel.
    ARRAY_TYPE, NEW_ARRAY, FALLBACK, RECORDS, HEADER = range(5)
    # A record. UNIFORM has a bit for each input that holds a single number. The arrays' dtypes follow.
    ENTRY, UNIFORM, MOST_ELEMENTS, INPUTS, OUTPUTS, DTYPES = range(6)
    MOST_ARRAYS = 19
    RECORD_SIZE = DTYPES + MOST_ARRAYS


# Of a sweep: the entries that native code takes before other threads and Ctrl-C get a turn, and the elements
# up to which it adds by itself.
MOST_STEPS, SMALL_SUM = 1024, 4096
