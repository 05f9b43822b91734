"""Forward mode: tangents that travel with the values."""
