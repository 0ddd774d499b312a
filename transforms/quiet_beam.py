"""Imports Beam without the warning about BigQuery that it logs if its `gcp` extra is not installed."""

import logging
from importlib import import_module


def _is_relevant(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith("apitools not found")


logging.root.addFilter(_is_relevant)
import_module("apache_beam")
logging.root.removeFilter(_is_relevant)
