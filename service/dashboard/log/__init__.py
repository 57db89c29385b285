"""The pages of the tuning log and of the cost model."""

from fastapi import APIRouter

router = APIRouter()
