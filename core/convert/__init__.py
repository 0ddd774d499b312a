"""Other formats, read into the model so that the DGP writer can store them."""
