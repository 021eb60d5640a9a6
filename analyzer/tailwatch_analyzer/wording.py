"""Numbers as a person would say them."""


def milliseconds(ms: float) -> str:
    if ms >= 9999.5:
        return f"{ms / 1000:,.0f} s"
    return f"{ms:,.0f} ms" if ms >= 9.95 else f"{ms:.2g} ms"


def percent(ratio: float) -> str:
    return f"{ratio:.0%}"
