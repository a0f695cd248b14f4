"""The train step, and the planning, loop and evaluation around it."""
