"""The built-in configs. Each defines `PAPER_RESULTS`, `VARIANTS` and `get_config(variant)`."""
