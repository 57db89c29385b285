"""Files that are written while they are sent, so that their size does not matter."""

from collections.abc import AsyncIterator, Generator, Iterator
from itertools import islice

from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

MEDIA_TYPES = {"csv": "text/csv", "json": "application/json", "jsonl": "application/x-ndjson"}
_LINES_IN_A_CHUNK = 200


def download(lines: Iterator[str], name: str, format: str) -> StreamingResponse:
    """The first lines are made at once, so that an early fault still gets its status."""

    def chunk() -> bytes:
        return "".join(islice(lines, _LINES_IN_A_CHUNK)).encode()

    async def chunks(content: bytes) -> AsyncIterator[bytes]:
        try:
            while content:
                yield content
                content = await run_in_threadpool(chunk)
        finally:
            if isinstance(lines, Generator):
                lines.close()

    headers = {"Content-Disposition": f'attachment; filename="{name}.{format}"'}
    return StreamingResponse(chunks(chunk()), media_type=MEDIA_TYPES[format], headers=headers)
