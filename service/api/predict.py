"""/v1/predict"""

from fastapi import APIRouter

import tuner
from service.api.body import OPENAPI_BODY, SubmissionBody
from tuner.errors import InputError
from tuner.report import Report

router = APIRouter(prefix="/v1/predict", tags=["predict"])


@router.post("", openapi_extra=OPENAPI_BODY)
def predict(submission: SubmissionBody) -> Report:
    """The report from the log and the cost model alone."""
    if submission.task.kind == "build":
        raise InputError("option kind: a prediction builds nothing; submit to /v1/jobs")
    options = submission.task.options.model_dump()
    return tuner.predict(submission.load_graph(), inputs=submission.inputs, **options)
