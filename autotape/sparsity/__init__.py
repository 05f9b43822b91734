"""Which elements of a result may depend on which of an argument, and how few passes give those slopes."""
