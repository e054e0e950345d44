"""`s3://`: Amazon S3, or a compatible store that supports conditional writes."""

from typing import Any, override
from urllib.parse import unquote

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from config.destinations import DestinationSettings
from delivery.payloads.models import PayloadFile
from delivery.transports.aws import AwsClientProvider
from delivery.transports.files.base import STAGING_DIRECTORY_NAME, FileStoreConnection, FileStoreTransport
from ledger.db.connection import Ledger


class S3Transport(FileStoreTransport):
    error_classes = (BotoCoreError, ClientError)

    def __init__(self, destination: DestinationSettings, ledger: Ledger | None) -> None:
        super().__init__(destination, ledger)
        config = Config(
            connect_timeout=destination.timeout.total_seconds(),
            read_timeout=destination.reply_timeout.total_seconds(),
            max_pool_connections=destination.connections,
            retries={"total_max_attempts": 1},  # the worker retries
        )
        ca_file = str(destination.ca_file) if destination.ca_file else None
        self._client_provider = AwsClientProvider("s3", destination, destination.api_url, config=config, verify=ca_file)

    @override
    async def connect(self) -> FileStoreConnection:
        url = self.destination.read_url()
        client, _ = await self.run_blocking(self._client_provider.get_client)
        return _S3Connection(self, client, bucket=url.netloc, prefix=unquote(url.path).strip("/"))

    @override
    def describe_error(self, error: Exception) -> str:
        if isinstance(error, BotoCoreError):  # its message has the object's URL
            return f"The file store failed: {type(error).__name__}"
        return super().describe_error(error)


class _S3Connection(FileStoreConnection):
    def __init__(self, transport: FileStoreTransport, client: Any, *, bucket: str, prefix: str) -> None:
        super().__init__(transport)
        self._client = client
        self._bucket = bucket
        self._prefix = prefix

    @override
    async def create_file(self, path: str, file: PayloadFile) -> bool:
        parameters = {**self._locate_object(path), "Body": file.content, "ContentType": file.media_type}
        try:
            await self._transport.run_blocking(lambda: self._client.put_object(**parameters, IfNoneMatch="*"))
        except ClientError as error:
            if error.response["Error"]["Code"] != "PreconditionFailed":
                raise
            return False
        return True

    @override
    async def read_file(self, path: str) -> bytes:
        location = self._locate_object(path)
        return await self._transport.run_blocking(lambda: bytes(self._client.get_object(**location)["Body"].read()))

    @override
    async def verify_access(self) -> None:
        """Begin an upload and abort it, which needs the permission to write but creates no object."""
        location = self._locate_object(STAGING_DIRECTORY_NAME)
        upload = await self._transport.run_blocking(lambda: self._client.create_multipart_upload(**location))
        await self._transport.run_blocking(
            lambda: self._client.abort_multipart_upload(**location, UploadId=upload["UploadId"])
        )

    def _locate_object(self, path: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": f"{self._prefix}/{path}" if self._prefix else path}
