"""Flow along a log of scans."""
