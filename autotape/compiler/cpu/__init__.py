"""From a plan to loops and LLVM code."""
