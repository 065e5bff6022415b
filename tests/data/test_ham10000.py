import hashlib
import http.server
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from samples import write_table

import kacim
from kacim.cli.main import main
from kacim.data.sources import ham10000


class Dataverse(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        super().do_GET() if self.headers["User-Agent"] == f"kacim/{kacim.__version__}" else self.send_error(403)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A local Dataverse whose archives are a few bytes long."""
    metadata, *archives = ham10000.DOWNLOADS
    rows = [ham10000.COLUMNS, *(("HAM_0", f"ISIC_{number}", "nv") for number in range(ham10000.IMAGES))]
    write_table(tmp_path / f"served/{metadata.id}", rows, "\t")
    for archive in archives:
        (tmp_path / f"served/{archive.id}").write_text(archive.name)
    small = [replace(archive, md5=hashlib.md5(archive.name.encode()).hexdigest()) for archive in archives]
    monkeypatch.setattr(ham10000, "DOWNLOADS", (metadata, *small))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(Dataverse, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield ["fetch", "ham10000", "--server", f"http://127.0.0.1:{running.server_port}"]
        running.shutdown()


def test_fetch_shows_the_terms_and_keeps_finished_files(server, capsys):
    assert main(server) == 0
    assert "CC BY-NC 4.0" in capsys.readouterr().out
    assert {path.name for path in Path("data/ham10000").iterdir()} == {item.name for item in ham10000.DOWNLOADS}
    for served in Path("served").iterdir():
        served.unlink()
    assert main(server) == 0


@pytest.mark.parametrize(("position", "content"), [(0, "image_id\tdx\nISIC_0\tnv\n"), (2, "cut"), (1, None)])
def test_a_wrong_or_missing_file_is_refused_and_not_kept(server, capsys, position, content):
    download = ham10000.DOWNLOADS[position]
    Path(f"served/{download.id}").unlink()
    if content:
        Path(f"served/{download.id}").write_text(content)
    assert main([*server, "--to", "here"]) == 2
    said = capsys.readouterr().err
    assert f"{download.name} could not be fetched" in said and "put them in here/ham10000" in said
    assert len(list(Path("here/ham10000").iterdir())) == position
