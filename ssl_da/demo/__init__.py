"""The `ssl-da demo` command: adaptation from printed to handwritten digits."""
