"""What a function reads and assigns: guards, places, and arrays that tensors take over."""
