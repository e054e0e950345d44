"""django-post_office, with bulk inserts, large batches, a thread for each connection, and no log rows."""

import sys
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.core.management import call_command

from benchmarks.peers import job

url = urlsplit(job.QUEUE_DATABASE_URL)
database = {"NAME": url.path[1:], "USER": url.username, "HOST": url.hostname, "PORT": url.port}
settings.configure(
    INSTALLED_APPS=["post_office"],
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}},
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
    EMAIL_HOST="127.0.0.1",
    EMAIL_PORT=job.SINK_PORT,
    POST_OFFICE={
        "BATCH_SIZE": 5000,
        "THREADS_PER_PROCESS": job.PEER_CONNECTION_COUNT // job.PEER_PROCESS_COUNT,
        "LOG_LEVEL": 0,
    },
)
django.setup()


def send_mails():
    from post_office import mail  # importable only after django.setup()

    def build_mail_fields(address, name, rows):
        text, html = job.render_peer_bodies(name, rows)
        return {
            "recipients": [address],
            "sender": job.SENDER_ADDRESS,
            "subject": job.MAIL_SUBJECT,
            "message": text,
            "html_message": html,
        }

    for batch in job.iter_job_batches():
        mail.send_many([build_mail_fields(*seller) for seller in batch])
    call_command("send_queued_mail", processes=job.PEER_PROCESS_COUNT, verbosity=0)


if sys.argv[1] == "install":
    call_command("migrate", verbosity=0)
else:
    send_mails()
