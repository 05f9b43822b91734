"""What every op needs: tensors, Variables, declarations, and the chain of interpreters."""
