"""Sets up a process: reads its OPTBENCH_* environment variables, and configures its log."""

import logging
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import platformdirs
from pydantic import AfterValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from app.errors import SetupError

DATABASE_NAME = "optbench.db"
PART_BYTES = 4 << 20  # of a checkpoint or of weights, in one message and in one row

Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OPTBENCH_", env_ignore_empty=True)

    home: Folder = platformdirs.user_data_path("optbench")
    database_url: SecretStr | None = None
    data_dir: Folder | None = None
    token: SecretStr | None = None
    allow_no_token: bool = False
    allowed_hosts: str = ""
    max_queued_jobs: int = Field(20_000, ge=1)
    worker_timeout_seconds: float = Field(12, ge=1)
    checkpoint_seconds: float = Field(10, ge=0)
    stall_seconds: float = Field(120, gt=0)
    plugin_seconds: float = Field(30, gt=0)
    min_free_disk_mb: int = Field(256, ge=0)
    health_file: Path | None = None

    @property
    def database(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        try:
            return f"sqlite:///{quote(str(self.home / DATABASE_NAME))}"
        except UnicodeEncodeError:
            raise SetupError(f"OPTBENCH_HOME must be a path in UTF-8: {self.home!r}") from None

    @property
    def data(self) -> Path:
        return self.data_dir or self.home / "data"

    @property
    def cache(self) -> Path:
        return self.home / "cache"


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        raise SetupError(f"OPTBENCH_{str(first['loc'][0]).upper()}: {first['msg']}") from None


def configure_logging(level: int) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s [%(process)d] %(message)s")
    logging.getLogger("optbench").setLevel(level)
    logging.getLogger("dbos").setLevel(logging.ERROR)
