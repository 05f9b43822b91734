"""Tensors, the registry, the chain of interpreters, the tape and the tracer. They look ops up by name."""
