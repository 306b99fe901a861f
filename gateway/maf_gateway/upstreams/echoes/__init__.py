"""Removes the gateway's own credentials from what an upstream sends back."""

from maf_gateway.upstreams.echoes.filter import Echoes, EchoFilter
from maf_gateway.upstreams.echoes.streams import StreamFilter

__all__ = ["EchoFilter", "Echoes", "StreamFilter"]
