"""Ships the top-level `configs/` as `ssl_da.configs`. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["ssl_da", "ssl_da.*"]), "ssl_da.configs"],
    package_dir={"ssl_da": "ssl_da", "ssl_da.configs": "configs"},
    package_data={"ssl_da": ["py.typed"]},
)
