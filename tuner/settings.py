"""What the environment configures. docs/operations.md lists it."""

from pathlib import Path
from typing import Any

from platformdirs import user_data_path
from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from tuner.errors import InputError

_PREFIX = "FUSETUNE_"


class Limits(BaseSettings):
    """What a service takes on."""

    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, allow_inf_nan=False)

    max_upload_mib: float = Field(default=4096, gt=0, le=2**20)
    max_budget: float = Field(default=3600, gt=0)
    max_tensor_mib: float = Field(default=8192, gt=0, le=2**40)
    max_queue: int = Field(default=1000, ge=0, le=10**9)
    max_analyses: int = Field(default=8, ge=1, le=64)
    max_analysis_seconds: float = Field(default=600, gt=0, le=86400)
    max_analysis_mib: float = Field(default=4096, gt=0, le=2**40)
    keep_days: float = Field(default=30, ge=0, le=36500)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            # Without the values, which may be secrets.
            causes = (f"{_PREFIX}{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors())
            raise InputError("; ".join(causes).replace("Value error, ", "")) from None


class Settings(Limits):
    home: Path = Field(default_factory=lambda: user_data_path("fusetune"))
    database_url: str | None = Field(default=None, repr=False)
    server: str | None = None
    token: str | None = Field(default=None, repr=False)
    max_disturbance: float = Field(default=0.15, ge=0, le=1)
    adapt: bool = True
    share_gpu: bool = False
    cc: str = Field(default="cc", validation_alias="CC")

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().resolve()

    @property
    def database(self) -> str:
        return self.database_url or f"sqlite:///{self.home / 'fusetune.db'}"
