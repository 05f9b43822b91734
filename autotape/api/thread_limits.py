"""Lets threadpoolctl see and limit the threads of the kernels."""

import threadpoolctl

from autotape.kernels.runtime import pool
from autotape.kernels.runtime.native.tables import MAX_THREADS


class _Controller(threadpoolctl.LibController):
    """threadpoolctl looks for shared libraries. We have none, and so stand beside NumPy's."""

    user_api = internal_api = "autotape"
    filename_prefixes, check_symbols = ("_multiarray_umath",), ("PyInit__multiarray_umath",)

    def get_num_threads(self) -> int:
        return pool.get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        if num_threads > 0:  # to other libraries, anything else means no limit
            pool.set_num_threads(min(num_threads, MAX_THREADS))

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)
