"""What a trace does to the world outside, and repeats on each call."""
