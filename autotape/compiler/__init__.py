"""From a Graph to native code: prune, simplify, lower, group, order the loops, plan memory, emit."""
