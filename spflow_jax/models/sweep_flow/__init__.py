"""SweepFlow: a network for whole LiDAR sweeps, with voting and least squares built in."""
