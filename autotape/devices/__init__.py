"""Devices: users' links of the chain, and replicas on threads or on MPI ranks."""
