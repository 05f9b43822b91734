"""Recording ops, and the backward sweep over the record."""
