"""Settings of the store and of its upkeep."""

import base64
from pathlib import Path

from pydantic import Field, HttpUrl, SecretStr, field_validator

from haltline.model.times import Duration
from haltline.settings import FromEnvironment


class StoreSettings(FromEnvironment):
    clickhouse_url: SecretStr | None = None
    store_memory_mb: int = Field(default=2048, ge=768)
    sweep_interval: Duration = Field(default=3600, validate_default=False)
    checkpoint_file: Path | None = None
    checkpoint_url: HttpUrl | None = None
    checkpoint_secret: SecretStr | None = None
    checkpoint_interval: Duration = Field(default=10, validate_default=False)

    @field_validator("checkpoint_secret")
    @classmethod
    def _is_webhook_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is not None:
            try:
                base64.b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)
            except ValueError:
                raise ValueError("expected whsec_ and then base64") from None
        return secret
