"""The model file: a zip of a JSON manifest and data entries, with no pickle."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import msgspec

from mitoshot.core.errors import ModelError
from mitoshot.core.version import __version__
from mitoshot.models.manifest import FORMAT_VERSION, Header, Manifest
from mitoshot.models.migrations import migrate_manifest

_MAX_BYTES = 512 * 2**20
_MAX_MANIFEST_BYTES = 8 * 2**20
_MANIFEST = "manifest.json"
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    KeyError,
    EOFError,
    OSError,
    TypeError,
    ValueError,
    RuntimeError,
)


def encode_archive(manifest: Manifest, entries: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {_MANIFEST: manifest.to_json(), **entries}.items():
            # A bare ZipInfo has a fixed date, so equal models are equal files.
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def read_archive(path: Path) -> tuple[Manifest, dict[str, bytes], bytes]:
    """Return the manifest in the current format, the other entries, and the file's bytes."""
    try:
        if (size := path.stat().st_size) > _MAX_BYTES:
            raise ModelError(f"{path} takes {size >> 20} MiB: too much for a model.")
        content = path.read_bytes()
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = _read_entries(archive, path)
        return _decode_manifest(entries.pop(_MANIFEST), path), entries, content
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ModelError(f"Cannot open the model {path}: {error.strerror}.") from error
    except msgspec.DecodeError as error:
        raise ModelError(f"The model {path} is damaged ({error}).") from error
    except _DAMAGE as error:
        raise ModelError(f"{path} is damaged, or is not a mitoshot model ({error}).") from error


def _read_entries(archive: zipfile.ZipFile, path: Path) -> dict[str, bytes]:
    entries = archive.infolist()
    size = sum(entry.file_size for entry in entries)
    if size > _MAX_BYTES or archive.getinfo(_MANIFEST).file_size > _MAX_MANIFEST_BYTES:
        raise ModelError(f"{path} decompresses to {size >> 20} MiB: too much for a model.")
    if {entry.compress_type for entry in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise zipfile.BadZipFile("unknown compression")
    # Reading only the stated size bounds an entry that understates it.
    return {entry.filename: archive.open(entry).read(entry.file_size + 1) for entry in entries}


def _decode_manifest(text: bytes, path: Path) -> Manifest:
    version = msgspec.json.decode(text, type=Header).format_version
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{path} has model format {version}, and mitoshot {__version__} reads formats up to "
            f"{FORMAT_VERSION}. Upgrade mitoshot."
        )
    manifest = msgspec.convert(migrate_manifest(text), Manifest)
    manifest.check_consistency()
    return manifest
