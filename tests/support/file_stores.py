"""Real file stores behind one interface: `settings`, `read_files`, and `stop` and `start` for an outage."""

import secrets
from contextlib import contextmanager

from tests.support.cloud import AWS_REGION, create_aws_client, run_moto
from tests.support.ssh_server import SshServer


class DirectoryStore:
    def __init__(self, root):
        self.root = root
        self.settings = {"url": root.as_uri()}
        root.mkdir()

    def read_files(self):
        """Return the content of every file by its path, including any that is only staged."""
        return {str(path.relative_to(self.root)): path.read_bytes() for path in self.root.rglob("*") if path.is_file()}

    def stop(self):
        self.root.rename(self.root.with_suffix(".unmounted"))

    def start(self):
        self.root.with_suffix(".unmounted").rename(self.root)


class SftpStore(DirectoryStore):
    def __init__(self, root, server):
        super().__init__(root)
        self.server, self.settings = server, server.build_settings(root)
        self.stop, self.start = server.stop, server.start


class S3Store:
    def __init__(self, url):
        self._client, self._bucket = create_aws_client("s3", url), secrets.token_hex(8)
        self.settings = {"url": f"s3://{self._bucket}/prefix/", "api_url": url}
        self.start()

    def read_files(self):
        keys = [item["Key"] for item in self._client.list_objects_v2(Bucket=self._bucket).get("Contents", [])]
        assert all(key.startswith("prefix/") for key in keys)
        return {
            key.removeprefix("prefix/"): self._client.get_object(Bucket=self._bucket, Key=key)["Body"].read()
            for key in keys
        }

    def stop(self):
        self._client.delete_bucket(Bucket=self._bucket)

    def start(self):
        self._client.create_bucket(Bucket=self._bucket, CreateBucketConfiguration={"LocationConstraint": AWS_REGION})


@contextmanager
def open_file_store(type_name, directory):
    if type_name == "file":
        yield DirectoryStore(directory / "the archive")
    elif type_name == "sftp":
        with SshServer(directory / "sshd") as server:
            yield SftpStore(directory / "archive", server)
    else:
        with run_moto() as url:
            yield S3Store(url)
