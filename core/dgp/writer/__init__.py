"""The model to DGP's files. Everything here gives paths and bytes, which depend on the content alone."""
