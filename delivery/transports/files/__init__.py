"""The transports that store files: a directory, S3 and SFTP."""
