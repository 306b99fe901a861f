"""Policy files in, one immutable compiled policy out."""
