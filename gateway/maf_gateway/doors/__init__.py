"""Front doors: each turns a wire format into a Call, and an Outcome back."""
