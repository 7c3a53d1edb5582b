"""FlowNet3D and its layers."""
