import hashlib
import logging
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mitoshot.core.errors import InputError, OutputError
from mitoshot.core.progress import reporting
from mitoshot.samples import download
from mitoshot.samples.download import fetch_vnc

FILES = {"raw/00.tif": b"an image", "mitochondria/00.png": b"its mask"}


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server_root(tmp_path):
    (tmp_path / "site").mkdir()
    return tmp_path / "site"


@pytest.fixture
def url(server_root):
    handler = partial(SimpleHTTPRequestHandler, directory=server_root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def sample_on_server(server_root, tmp_path, monkeypatch):
    """Two small files replace the stack, on the server and in the checksum list."""
    for name, content in FILES.items():
        (server_root / name).parent.mkdir()
        (server_root / name).write_bytes(content)
    checksums = tmp_path / "checksums.txt"
    checksums.write_text(
        "".join(f"{n} {hashlib.sha256(c).hexdigest()}\n" for n, c in FILES.items())
    )
    monkeypatch.setattr(download, "_CHECKSUMS", checksums)


def test_fetch_logs_credit_and_reports_progress(sample_on_server, url, tmp_path, caplog):
    progress_calls = []
    with (
        caplog.at_level(logging.INFO, "mitoshot"),
        reporting(lambda *call: progress_calls.append(call)),
    ):
        raw, masks = fetch_vnc(tmp_path / "vnc", base_url=url)
    assert (raw / "00.tif").read_bytes() == b"an image"
    assert (masks / "00.png").read_bytes() == b"its mask"
    assert "Gerhard" in caplog.text
    assert "CC BY-NC-SA" in caplog.text
    assert progress_calls[-1] == ("Downloading", 2, 2)


def test_only_corrupt_files_are_downloaded_again(sample_on_server, server_root, url, tmp_path):
    raw, _ = fetch_vnc(tmp_path / "vnc", base_url=url)
    (raw / "00.tif").write_bytes(b"an im")
    (server_root / "mitochondria/00.png").unlink()
    fetch_vnc(tmp_path / "vnc", base_url=url)
    assert (raw / "00.tif").read_bytes() == b"an image"


def test_checksum_mismatch_leaves_no_file(sample_on_server, server_root, url, tmp_path):
    (server_root / "raw/00.tif").write_bytes(b"a login page")
    with pytest.raises(InputError, match=r"00\.tif has the wrong checksum"):
        fetch_vnc(tmp_path / "vnc", base_url=url)
    assert not list((tmp_path / "vnc/raw").iterdir())


def test_http_error_names_the_file(url, tmp_path):
    with pytest.raises(InputError, match=r"404.*raw/00\.tif"):
        fetch_vnc(tmp_path / "vnc", base_url=url)


def test_connection_error_gives_advice(tmp_path):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Check the network"):
            fetch_vnc(
                tmp_path / "vnc",
                base_url=f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}/",
            )


def test_unwritable_directory_raises_output_error(sample_on_server, url, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="Cannot write"):
        fetch_vnc(tmp_path / "file/vnc", base_url=url)


def test_checksums_match_real_stack(real_data, server_root, url, tmp_path):
    (server_root / "raw").symlink_to(real_data.resolve() / "vnc/raw")
    (server_root / "mitochondria").symlink_to(real_data.resolve() / "vnc/mito")
    directories = fetch_vnc(tmp_path / "vnc", base_url=url)
    assert [len(list(directory.iterdir())) for directory in directories] == [20, 20]
