"""The lock under which code is compiled and loaded. A fork must not copy that half done, with locks held."""

import threading

from autotape.kernels.runtime.forks import at_fork

BUILDING = threading.RLock()
at_fork(before=BUILDING.acquire, after_in_parent=BUILDING.release, after_in_child=BUILDING.release)
