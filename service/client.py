"""A client of the REST API. It raises the errors that the tuner would raise in this process."""

import io
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, Self, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from tuner.bundle.folder import move_in
from tuner.errors import FusetuneError, InputError, TuningError, UnavailableError
from tuner.report import Report
from workers.job import Job, Submission

_Answer = TypeVar("_Answer", bound=BaseModel)

_WAIT_SECONDS = 1
_TIMEOUT = httpx.Timeout(300, connect=10)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_ERROR_OF_HTTP_STATUS = {400: InputError, 413: InputError, 422: InputError, 500: TuningError}


class Client:
    def __init__(self, server: str) -> None:
        url = _parse_url(server)
        self._name = str(url.copy_with(userinfo=b""))
        # A proxy named in the environment cannot reach this machine's loopback.
        self._http = httpx.Client(base_url=url, timeout=_TIMEOUT, trust_env=url.host not in _LOOPBACK)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._http.close()

    def predict(self, submission: Submission) -> Report:
        return self._parse(Report, self._request("POST", "v1/predict", **_form(submission)))

    def submit(self, submission: Submission) -> Job:
        return self._parse(Job, self._request("POST", "v1/jobs", **_form(submission)))

    def follow(self, job: Job) -> Iterator[Job]:
        """The job as it stands, about once a second, until it has ended."""
        yield job
        while not job.finished:
            job = self._parse(Job, self._request("GET", f"v1/jobs/{job.id}", params={"wait": _WAIT_SECONDS}))
            yield job

    def download_bundle(self, job: Job, folder: Path) -> None:
        content = self._request("GET", f"v1/jobs/{job.id}/bundle").content
        try:
            _unpack(content, folder)
        except zipfile.BadZipFile as error:
            raise UnavailableError(f"{self._name} sent a bad bundle: {error}") from None
        except OSError as error:
            raise InputError(f"cannot write the bundle to {folder}: {error.strerror}") from None

    def _request(self, method: str, path: str, **arguments: Any) -> httpx.Response:
        try:
            response = self._http.request(method, path, **arguments)
        except httpx.HTTPError as error:
            raise UnavailableError(f"cannot reach {self._name}: {error}") from None
        if not response.is_success:
            raise self._refusal(response)
        return response

    def _refusal(self, response: httpx.Response) -> FusetuneError:
        try:
            problem = _Problem.model_validate_json(response.content)
        except ValidationError:
            return UnavailableError(f"{self._name} answered {response.status_code} {response.reason_phrase}")
        if error := _ERROR_OF_HTTP_STATUS.get(problem.status):
            return error(problem.detail)
        return UnavailableError(f"{self._name}: {problem.detail}")

    def _parse(self, model: type[_Answer], response: httpx.Response) -> _Answer:
        try:
            return model.model_validate_json(response.content)
        except ValidationError:
            raise UnavailableError(f"{self._name} does not answer like a fusetune service") from None


class _Problem(BaseModel):
    status: int
    detail: str


def _parse_url(server: str) -> httpx.URL:
    try:
        url = httpx.URL(server)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise InputError("option server: expected a URL such as http://127.0.0.1:8000")
    return url


def _form(submission: Submission) -> dict[str, object]:
    task = submission.task
    fields = {
        **task.model_dump(mode="json", exclude={"dims", "options"}, exclude_none=True),
        **task.options.model_dump(mode="json", exclude_defaults=True),
        "dim": [f"{name}={size}" for name, size in task.dims.items()],
    }
    return {"data": fields, "files": {role: (role, content) for role, content in submission.files().items()}}


def _unpack(content: bytes, folder: Path) -> None:
    """Writes only plain files, only under the folder, and none unless the whole archive is sound."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = [PurePosixPath(member.filename) for member in archive.infolist() if not member.is_dir()]
        for name in names:
            if name.is_absolute() or len(name.parts) != 1 or name.name == "..":
                raise zipfile.BadZipFile(f"{str(name)!r} lies outside the bundle")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            archive.extractall(staging)
            move_in(Path(staging), folder)
