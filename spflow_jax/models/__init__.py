"""Networks: the protocol, FlowNet3D, prediction in passes, and checkpoints."""
