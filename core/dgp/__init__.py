"""DGP's files to the model, and the model to DGP's files."""
