"""`report.html`: one page that needs no network, for `stats` and for `audit`."""

import base64
import hashlib
import re
from collections.abc import Mapping
from datetime import date
from functools import cache
from importlib.resources import files

import jinja2
from markupsafe import Markup

from ..options import as_typed
from ..stats.document import statistics
from ..stats.tally import Tally
from ..work.ledger import count
from . import charts, tables, wording
from .findings import AuditPage

__all__ = ["audit_page", "stats_page"]

_DATE = re.compile(rb"<time>[0-9-]+</time>")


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
    environment.filters.update(
        number=wording.number, percent=wording.percent, quantity=wording.quantity, when=wording.when, count_of=count
    )
    return environment


def _page(total: Tally, **values: object) -> bytes:
    figures, script = statistics(total), _text("report.js")
    whole = figures["all"]
    cells = total.get("all", {}).get("whole", {}).get("birds_eye", {})
    page = _environment().get_template("page.html")
    return page.render(
        whole=whole,
        splits=tables.splits(figures),
        skipped=figures.get("skipped"),
        balances=tables.balances(figures),
        sensors=tables.sensors(whole),
        sizes=tables.box_sizes(whole),
        distributions=charts.distributions(whole),
        heat=charts.heat_map(cells, sum(whole["classes"].get("bounding_box_3d", {}).values())),
        style=Markup(_text("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **values,
    ).encode("utf-8", "replace")


def stats_page(total: Tally, binding: Mapping[str, object], day: date, earlier: bytes = b"") -> bytes:
    """The page for merged tallies by split. `binding` is OUT's: the source, and the options that chose from it.

    An `earlier` page that differs only in its date stays as it is.
    """
    page = _page(total, audit=None, source=binding["source"], options=as_typed(binding), day=day)
    return earlier if _DATE.sub(b"", earlier) == _DATE.sub(b"", page) else page


def audit_page(total: Tally, audit: AuditPage) -> bytes:
    document = audit.document
    return _page(total, audit=document, page=audit, source=document["source"], trends=charts.trends(audit.trend))
