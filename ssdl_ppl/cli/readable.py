"""Numbers as people write them."""

import math


def number(value: float, digits: int = 3, *, like: float | None = None) -> str:
    """To so many significant digits, or to the decimal place that `like` would have with them."""
    if not math.isfinite(value):
        return "unknown" if math.isnan(value) else "-∞" if value < 0 else "∞"
    if not (size := abs(like if like and math.isfinite(like) else value)):
        return "0"
    if value and not 1e-9 <= abs(value) < 1e15 and not 1e-9 <= size < 1e15:
        mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
        return f"{mantissa} × 10^{int(exponent)}"
    decimals = digits - 1 - int(f"{size:.{digits - 1}e}".split("e")[1])
    return f"{round(value, decimals):z,.{max(decimals, 0)}f}"


def plain(value: float, digits: int = 6) -> str:
    """Without the zeros that only pad: for data, whose precision is their own."""
    text = number(value, max(digits, len(f"{abs(value):.0f}")) if abs(value) < 1e15 else digits)
    return text.rstrip("0").rstrip(".") if "." in text and "×" not in text else text


def percent(share: float, decimals: int = 1) -> str:
    """Only a certainty is written as 0% or 100%."""
    least = 10.0 ** -(decimals + 2)
    if 0 < share < least / 2:
        return f"<{least:.{decimals}%}"
    return f">{1 - least:.{decimals}%}" if 1 - least / 2 <= share < 1 else f"{share:.{decimals}%}"
