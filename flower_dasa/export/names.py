"""The exported model's files. They are named here so that a folder can be listed without torch."""

MODEL, SPARSE, ONNX, INFERENCE = "model.pt", "model.sparse.safetensors", "model.onnx", "inference.json"
