"""Joins the layers into public objects: Tensor's methods, GradientTape, and ops by their names."""
