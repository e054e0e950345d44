"""The AWS SDK's clients and credentials, for SES and S3."""

from threading import Lock
from typing import Any

import botocore.session
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import BotoCoreError, ClientError, NoRegionError

from config.dispatch import AwsSettings
from core.text import sanitize_text
from delivery.transports.base import CredentialsError


class AwsClientProvider:
    """Uses the configured access key, or else the SDK's credential chain. Its methods block, and are thread-safe."""

    def __init__(self, service_name: str, settings: AwsSettings, api_url: str | None, **client_options: Any) -> None:
        self._service_name = service_name
        self._settings = settings
        self._client_options = {"endpoint_url": api_url, "region_name": settings.region, **client_options}
        self._lock = Lock()
        self._secret_key: str | None = None
        self._credentials: Any = None
        self._client: Any = None

    def get_client(self) -> tuple[Any, ReadOnlyCredentials]:
        """Return the client and its current credentials. Raise `CredentialsError` or `ProjectError`."""
        secret = self._settings.secret_access_key
        secret_key = secret.get_secret_value() if secret else None
        try:
            with self._lock:
                if not self._client or secret_key != self._secret_key:
                    self._create_client(secret_key)
                return self._client, self._credentials.get_frozen_credentials()
        except NoRegionError:
            raise CredentialsError("No AWS region is configured. Set `region`.") from None
        except (BotoCoreError, ClientError) as error:
            raise CredentialsError(sanitize_text(f"The AWS credentials are unavailable: {error}")) from None

    def _create_client(self, secret_key: str | None) -> None:
        session = botocore.session.Session()
        if secret_key is not None:
            session.set_credentials(self._settings.access_key_id, secret_key)
        if not (credentials := session.get_credentials()):
            raise CredentialsError(
                "The AWS SDK found no credentials. Give this process a role, or set `access_key_id` and "
                "`secret_access_key`."
            )
        self._client = session.create_client(self._service_name, **self._client_options)
        self._credentials, self._secret_key = credentials, secret_key
