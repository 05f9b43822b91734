"""Tells the zeros of a gradient apart, where one may meet an infinite slope."""
