"""The client against a mock of a server that misbehaves."""

import io
import zipfile
from functools import partial

import httpx
import pytest

from service.client import Client
from tuner.errors import UnavailableError
from workers.job import Job, Submission, Task

JOB = Job(id="1", status="done")


@pytest.fixture
def client_of(monkeypatch):
    def make(response):
        monkeypatch.setattr(
            httpx, "Client", partial(httpx.Client, transport=httpx.MockTransport(lambda _: response))
        )
        return Client("http://127.0.0.1")

    return make


def zipped(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in names:
            archive.writestr(name, "new")
    return httpx.Response(200, content=content.getvalue())


@pytest.mark.parametrize("name", ["../outside", "{folder}/outside"])
def test_a_bundle_that_points_outside_its_folder_is_refused_whole(client_of, tmp_path, name):
    client = client_of(zipped("model.c", name.format(folder=tmp_path)))
    with pytest.raises(UnavailableError, match="outside the bundle"):
        client.download_bundle(JOB, tmp_path / "bundle")
    assert not list(tmp_path.iterdir())


def test_a_bundle_replaces_files_without_writing_through_them(client_of, tmp_path):
    (tmp_path / "other").write_text("old")
    (tmp_path / "model.c").symlink_to("other")
    client_of(zipped("model.c")).download_bundle(JOB, tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"other": "old", "model.c": "new"}


@pytest.mark.parametrize("status", [200, 302, 404, 502])
def test_something_else_at_the_address_is_unavailable(client_of, status):
    with pytest.raises(UnavailableError, match=r"127\.0\.0\.1"):
        client_of(httpx.Response(status, text="<html>")).submit(Submission(Task(), b"{}"))
