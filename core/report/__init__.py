"""`report.html`: one page that needs no network, for `stats` and for `audit`."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from ..stats.document import Json, statistics
from ..stats.tally import Tally
from ..work.ledger import count
from . import charts


def _text(name: str) -> str:
    return (files(__name__) / name).read_text("utf-8")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_text),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=charts.number, count_of=count, when=lambda time: f"{time[:10]} {time[11:16]} UTC")
    return environment


def render(total: Tally, audit: Json | None = None) -> bytes:
    """The page for merged tallies by split. Without `audit`, equal tallies give equal bytes."""
    figures, script = statistics(total), _text("report.js")
    whole = figures["all"]
    values: dict[str, Any] = {
        "audit": audit,
        "whole": whole,
        "splits": figures["splits"],
        "skipped": figures.get("skipped"),
        "balances": charts.balances(figures),
        "coverage": charts.coverage(whole),
        "distributions": charts.distributions(whole),
        "heat": charts.heat_map(total.get("all", {}).get("whole", {}).get("birds_eye", {})),
        "trends": charts.trends(audit["trend"]) if audit else [],
        "style": Markup(_text("report.css")),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return _environment().get_template("page.html").render(values).encode("utf-8", "replace")
