"""From a graph to a simpler graph."""
