"""Finding out why a gradient is NaN or slow, and what a tape or a graph looks like."""
