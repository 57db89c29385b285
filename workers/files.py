"""Reads the files that a command names, as a submission holds them."""

from pathlib import Path

from tuner.errors import InputError


def read_self_contained(path: Path) -> bytes:
    """A service opens no path, so an ONNX model's external data must travel inside the model."""
    content = read_file(path)
    if b"location" not in content:  # the key that names such a file; this spares most graphs `import onnx`
        return content
    from tuner.frontends.onnx.parsing import with_external_data

    return with_external_data(content, path.parent)


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
