"""What the environment configures."""

from pathlib import Path

from platformdirs import user_data_path
from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FUSETUNE_", env_ignore_empty=True)

    home: Path = Field(default_factory=lambda: user_data_path("fusetune"))
    database_url: str | None = None
    server: str | None = None
    token: str | None = None
    cc: str = Field(default="cc", validation_alias="CC")

    @property
    def database(self) -> str:
        return self.database_url or f"sqlite:///{self.home.expanduser().resolve() / 'fusetune.db'}"
