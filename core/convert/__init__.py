"""Other formats, read into the model so that the DGP writer can store them."""

from .job import ConvertJob, ConvertWork

__all__ = ["ConvertJob", "ConvertWork"]
