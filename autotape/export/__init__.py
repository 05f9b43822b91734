"""`at.export_onnx`: traces a function, and writes its graph in the operators of ONNX."""
