"""The optional parts of the distribution."""

from __future__ import annotations

from importlib.util import find_spec

from maf_gateway.errors import SetupError

MODULES = {
    "cluster": ("asyncpg", "redis"),
    "ner": ("spacy",),
    "otel": ("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http"),
    "transformer": ("huggingface_hub", "onnx", "onnxruntime", "safetensors", "tokenizers"),
}


def is_installed(extra: str) -> bool:
    try:
        return all(map(find_spec, MODULES[extra]))
    except ModuleNotFoundError:  # The parent of a dotted name is missing.
        return False


def install_command(extra: str) -> str:
    return f'pip install ".[{extra}]" in a clone of MAF'


def require_extra(extra: str, feature: str) -> None:
    if not is_installed(extra):
        raise SetupError(f"{feature} needs the '{extra}' extra. Run: {install_command(extra)}.")
