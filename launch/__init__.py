"""Cluster launch scripts for ssl-da. Run them from a clone, as `python -m launch.NAME`."""
