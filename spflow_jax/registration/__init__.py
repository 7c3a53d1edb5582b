"""Classical registration baselines."""
