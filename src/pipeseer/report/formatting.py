"""Number formatting for the report."""

import math


def format_number(value: float | None, digits: int = 4) -> str:
    """Format with at least `digits` significant digits, and an exponent only if extreme."""
    if value is None or not math.isfinite(value):
        return "–"
    if value == 0:
        return "0"
    power = math.floor(math.log10(abs(value)))
    format_spec = f",.{max(0, digits - 1 - power)}f" if -5 < power < 10 else f".{digits - 1}e"
    return format(value, format_spec).replace("-", "−")


def format_percent(fraction: float) -> str:
    """Format so that only exactly 0 and 1 appear as 0% and 100%."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    if 0.999 < fraction < 1:
        return ">99.9%"
    return f"{fraction:.1%}" if 0 < fraction < 0.0995 or 0.99 < fraction < 1 else f"{fraction:,.0%}"
