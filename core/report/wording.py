"""How the page writes numbers, times and options."""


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
