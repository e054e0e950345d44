"""The environment that confines the AWS and Azure SDKs to loopback, and moto as a server."""

import os
from contextlib import contextmanager
from threading import Thread

_CLOSED_LOOPBACK_URL = "http://127.0.0.1:9"
_SDK_VARIABLE_PREFIXES = ("AWS_", "AZURE_", "IDENTITY_", "IMDS_", "MSI_", "BOTO_")

AWS_REGION = "eu-west-1"
# Without these, each SDK's credential chain would read the developer's own files and query a metadata address.
ISOLATED_SDK_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "fake-key-id",
    "AWS_SECRET_ACCESS_KEY": "fake-secret-key",
    "AWS_DEFAULT_REGION": AWS_REGION,
    "AWS_ENDPOINT_URL": _CLOSED_LOOPBACK_URL,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
    "AZURE_AUTHORITY_HOST": "https://127.0.0.1:9",
    "AZURE_POD_IDENTITY_AUTHORITY_HOST": _CLOSED_LOOPBACK_URL,
    "IDENTITY_ENDPOINT": _CLOSED_LOOPBACK_URL,
    "IDENTITY_HEADER": "fake-identity-header",
    "NO_PROXY": "127.0.0.1,localhost",
    "no_proxy": "127.0.0.1,localhost",
}


def isolate_cloud_sdks(monkeypatch):
    for name in [name for name in os.environ if name.startswith(_SDK_VARIABLE_PREFIXES)]:
        monkeypatch.delenv(name)
    for name, value in ISOLATED_SDK_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@contextmanager
def run_moto():
    """Yield the URL of a moto server on loopback."""
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    server = make_server("127.0.0.1", 0, DomainDispatcherApplication(create_backend_app), threaded=True)
    Thread(target=server.serve_forever, args=[0.02]).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        server.server_close()


def create_aws_client(service_name, url):
    import botocore.session

    return botocore.session.Session().create_client(service_name, endpoint_url=url)
