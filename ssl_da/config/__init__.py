"""The config schema, the built-in recipes, and config loading and validation."""
