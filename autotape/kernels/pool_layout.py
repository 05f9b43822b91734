"""Where things lie in the worker pool's state, in 64-bit words. Contended words have a cache line each."""

MAX_THREADS = 256
BUSY, WORKERS = 0, 1
RANGE, ENTRY, BLOCK = 16, 17, 18
DONE = 32
SLOTS, SLOT_SIZE = 48, 16
SIZE = SLOTS + SLOT_SIZE * MAX_THREADS

PARALLEL = "autotape_parallel"  # (entry, block, chunks): how compiled code shares out a loop
