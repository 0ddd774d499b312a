"""Everything that needs no Beam: storage, the model, DGP's files, and what is done with samples."""


def __getattr__(name: str) -> str:
    """`__version__` is looked up only when asked for, since that takes longer than `--help` does."""
    if name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib.metadata import version

    return version("scenebeam")
