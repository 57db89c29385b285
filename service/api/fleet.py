"""/v1/workers"""

from fastapi import APIRouter

router = APIRouter(prefix="/v1/workers", tags=["workers"])
