"""Every way to get flow from two scans."""
