"""Maps the four top-level layers into one import package, `scenebeam`. Metadata is in pyproject.toml."""

from setuptools import find_packages, setup

LAYERS = ("core", "transforms", "pipelines", "runners")

setup(
    package_dir={f"scenebeam.{layer}": layer for layer in LAYERS},
    packages=[f"scenebeam.{name}" for name in find_packages(include=[f"{layer}*" for layer in LAYERS])],
    package_data={"": ["py.typed", "*.binpb", "*.json", "*.html", "*.md", "*.css", "*.js"]},
)
