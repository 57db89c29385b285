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
    if submission.inputs is not None or submission.task.kind == "build":
        raise InputError("a prediction runs and builds nothing: options inputs and kind belong to /v1/jobs")
    return tuner.predict(submission.load_graph(), **submission.task.options.model_dump())
