"""Process setup, platform selection, and multi-device and multi-host execution."""
