"""Quantities as people read them."""

import math


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"


def dollars(amount: float) -> str:
    """To the cent, or to three digits where that would show too little."""
    places = 2 - math.floor(math.log10(amount)) if 0 < amount < 1 else 2
    whole, _, fraction = f"{amount:,.{places}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def about_dollars(estimate: float) -> str:
    return f"about {dollars(float(f'{estimate:.2g}')).removesuffix('.00')}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
