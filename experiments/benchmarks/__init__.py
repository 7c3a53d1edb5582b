"""Time and memory, measured side by side. Run each as `python -m experiments.benchmarks.NAME`."""
