import gzip
import hashlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from rackcast import InputError
from rackcast.pipeline.workflow.download import fetch
from rackcast.pipeline.workflow.study import Download

CONTENT = b"a public trace\n"
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder with the file in it, and the address of a loopback server for that folder."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = tmp_path / "served"
    folder.mkdir()
    (folder / "trace.json.gz").write_bytes(gzip.compress(CONTENT))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_download_is_unpacked_checked_and_kept(served, tmp_path):
    folder, address = served
    download, path = (
        Download("job/trace.json.gz", f"{address}/trace.json.gz", SHA256),
        tmp_path / "out/trace.json",
    )
    fetch(download, path)
    (folder / "trace.json.gz").unlink()
    fetch(download, path)
    assert path.read_bytes() == CONTENT


def test_a_mirror_replaces_the_network(served, tmp_path):
    folder, address = served
    fetch(Download("job/trace.json", f"{address}/missing", SHA256), tmp_path / "trace.json", mirror=folder)
    assert (tmp_path / "trace.json").read_bytes() == CONTENT
    with pytest.raises(InputError, match=r"has no other\.json"):
        fetch(
            Download("other.json", f"{address}/trace.json.gz", SHA256), tmp_path / "other.json", mirror=folder
        )


@pytest.mark.parametrize(("name", "message"), [("trace.json.gz", "is pinned"), ("missing", "inputs.mirror")])
def test_a_wrong_or_missing_file_leaves_nothing(served, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        fetch(Download(name, f"{served[1]}/{name}", "0" * 64), tmp_path / "out/trace.json")
    assert not list((tmp_path / "out").iterdir())
