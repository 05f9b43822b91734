"""Where things lie in the worker pool's state, in 64-bit words. Contended words have a cache line each."""

MAX_THREADS = 256
BUSY, WORKERS, PATIENCE = 0, 1, 2  # the last is for how many nanoseconds a thread spins
RANGE, ENTRY, BLOCK = 16, 17, 18
UNFINISHED, CALLER_LOCK = 32, 33  # twice the count of chunks, plus one if the caller sleeps
SLOTS, SLOT_SIZE = 48, 16
SIZE = SLOTS + SLOT_SIZE * MAX_THREADS

PARALLEL = "autotape_parallel"  # (entry, block, chunks): how compiled code shares out a loop
