"""`report.html`: one page that needs no network, for `stats`, `audit` and `evaluate`. Also an audit's `summary.md`.

An audit's first findings are written out whole, and all of them are in a packed index that the page's script reads.
"""

import base64
import gzip
import hashlib
import re
from collections.abc import Mapping
from datetime import date
from importlib.resources import files

import jinja2
import msgspec
from markupsafe import Markup

from ..merging import Tally
from ..options import as_typed
from ..work.pending_commit import count
from . import figures

_DATE = re.compile(rb"<time>[0-9-]+</time>")


def number(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:z.4g}"
    return "" if value is None else str(value)


def percent(share: float) -> str:
    """To a tenth. Only none reads 0%, and only all reads 100%."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def quantity(value: float, unit: str) -> str:
    return percent(value) if unit == "share" else f"{number(value)}{'' if unit == '%' else ' '}{unit}"


def when(time: str) -> str:
    return f"{time[:10]} {time[11:16]} UTC"


def packed(index: object) -> str:
    """Findings repeat their words, so thousands take little room."""
    return base64.b64encode(gzip.compress(msgspec.json.encode(index), 6, mtime=0)).decode()


def _text(name: str) -> str:
    return (files(__name__) / name).read_text("utf-8")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FunctionLoader(_text),
    autoescape=jinja2.select_autoescape(),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(number=number, percent=percent, when=when, count_of=count)
_TEMPLATES.globals.update(packed=packed, polyline=figures.polyline, most_rows=figures.MOST_ROWS)


def render(template: str, script: str = "", **values: object) -> bytes:
    """An HTML `template` is escaped, and extends `page.html`, which has the style, the header and the links."""
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    values |= {"style": Markup(_text("report.css")), "script": Markup(script), "script_hash": script_hash}
    return _TEMPLATES.get_template(template).render(values).encode("utf-8", "replace")


def render_page(total: Tally, **values: object) -> bytes:
    """The figures of merged tallies by split. `values` are what else the templates name."""
    return render("dataset.html", _text("report.js") if values["audit"] else "", **figures.of(total), **values)


def stats_page(total: Tally, configuration: Mapping[str, object], day: date, earlier: bytes = b"") -> bytes:
    """The page for merged tallies by split. `configuration` is OUT's: the source and the selection.

    An `earlier` page that differs only in its date stays as it is.
    """
    page = render_page(total, audit=None, source=configuration["source"], options=as_typed(configuration), day=day)
    return earlier if _DATE.sub(b"", earlier) == _DATE.sub(b"", page) else page
