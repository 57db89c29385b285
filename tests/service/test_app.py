"""The API in this process, where its limit can be small and its database can be broken."""

import asyncio
import sys

import httpx
import pytest

from tests.service.fake import api as fake
from workers.queue import Queue


@pytest.fixture
def queue(tmp_path):
    return Queue(f"sqlite:///{tmp_path / 'jobs.db'}")


@pytest.fixture
def send(queue, monkeypatch):
    monkeypatch.setitem(sys.modules, "tuner.api", fake)
    from service.api.app import create_app

    async def request(method, path, **arguments):
        transport = httpx.ASGITransport(create_app(queue, upload_limit=2**20))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return await client.request(method, path, **arguments)

    return lambda *target, **arguments: asyncio.run(request(*target, **arguments))


def test_an_upload_past_the_limit_is_refused(send):
    response = send("POST", "/v1/jobs", files={"graph": bytes(2**20)})
    assert (response.status_code, response.json()["status"]) == (413, 413)
    assert "limit of 1 MiB" in response.json()["detail"]


@pytest.mark.parametrize("content_type", ["application/json", "multipart/form-data; boundary=b"])
def test_an_upload_of_unknown_length_is_not_read_past_the_limit(send, content_type):
    sent = []

    async def chunks():
        yield b'--b\r\nContent-Disposition: form-data; name="graph"; filename="g"\r\n\r\n'
        for _ in range(100):
            sent.append(2**19)
            yield bytes(2**19)

    response = send("POST", "/v1/jobs", content=chunks(), headers={"content-type": content_type})
    assert (response.status_code, sum(sent)) == (413, 2**20)


def test_a_broken_database_is_unavailable(send, queue):
    with queue.engine.begin() as connection:
        connection.exec_driver_sql("DROP TABLE jobs")
    assert send("GET", "/healthz").status_code == 503
