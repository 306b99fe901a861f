def add_vat(net: float, rate: float = 0.25) -> dict:
    """Add VAT to a net amount."""
    return {"gross": net * (1 + rate)}
