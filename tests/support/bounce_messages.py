"""Builders of bounce and complaint messages, and helpers that send mail and ingest evidence about it."""

from tests.support.project import REPORT_DATE
from tests.support.relay import ACCEPT_AND_DISCONNECT


def build_original_headers(key, to):
    return f"From: reports@shop.test\nTo: {to}\nMessage-ID: <{key}@shop.test>\nX-Reportfan-Key: {key}\nSubject: Hi\n"


def build_dsn(
    key, address, *, action="failed", reply="550 5.1.1 User unknown", original_recipient=None, to="reports@shop.test"
):
    """Return a delivery status notification about `address`. If `key` is None, it returns no tracking header."""
    original_recipient_field = f"Original-Recipient: rfc822;{original_recipient}\n" if original_recipient else ""
    fields = (
        "Reporting-MTA: dns; mx.test\n\n"
        f"Final-Recipient: rfc822; {address}\n{original_recipient_field}"
        f"Action: {action}\nStatus: {reply.split()[1]}\nDiagnostic-Code: smtp; {reply}\n"
    )
    returned_headers = build_original_headers(key, original_recipient or address) if key else "Subject: Hi\n"
    return _build_multipart_report("delivery-status", fields, returned_headers, to)


def build_arf(key, address, feedback_type="abuse"):
    fields = f"Feedback-Type: {feedback_type}\nUser-Agent: Loop/1\nVersion: 1\nOriginal-Rcpt-To: <{address}>\n"
    return _build_multipart_report("feedback-report", fields, build_original_headers(key, address), "abuse@shop.test")


def add_signature_header(sent_mail, report):
    """Add the signature of `sent_mail` to the headers that `report` returns, as a server that received it would."""
    signature = sent_mail.message["X-Reportfan-Seal"]
    return report.replace("Subject: Hi", f"X-Reportfan-Seal: {signature}\nSubject: Hi")


def sign_report(project, report):
    """Add the signature of the last sent mail whose key `report` returns."""
    return add_signature_header(next(mail for mail in reversed(project.relay.mails) if mail.key in report), report)


def ingest_messages(project, *messages):
    """Run `ingest` on `messages`, and return the non-zero result counts."""
    file_names = [f"returned/{index}.eml" for index in range(len(messages))]
    for file_name, message in zip(file_names, messages, strict=True):
        project.write_file(file_name, message)
    result_counts = project.run_cli_json("ingest", *(project.root / file_name for file_name in file_names))
    return {result: count for result, count in result_counts.items() if count}


def ingest_signed_report(project, report):
    return ingest_messages(project, sign_report(project, report))


def send_to_sellers(project, seller_count=2, *, disconnect_addresses=(), days=(REPORT_DATE,)):
    """Add sellers, send one period, and return the delivery keys by address.

    The relay disconnects after the DATA for `disconnect_addresses`, so those deliveries become `unknown`.
    """
    if seller_count:
        project.add_sellers(seller_count, days=days)
    project.relay.on_data = lambda address: ACCEPT_AND_DISCONNECT if address in disconnect_addresses else None
    project.replay_period()
    project.run_worker_once()
    project.relay.on_data = lambda address: None
    return {mail.recipients[0]: mail.key for mail in project.relay.mails}


def get_delivery_states(project, *addresses):
    return [project.lookup_delivery(address)["state"] for address in addresses]


def get_suppressed_addresses(project, *arguments):
    """Return the sorted (address, category) pairs that `suppress list` prints."""
    return sorted((entry["address"], entry["ground"]) for entry in project.run_cli_json("suppress", "list", *arguments))


def _build_multipart_report(report_type, fields, returned_headers, to):
    return (
        f"From: MAILER-DAEMON@mx.test\nTo: {to}\nSubject: About your mail\n"
        "Date: Tue, 04 Nov 2025 08:00:00 +0000\nMIME-Version: 1.0\n"
        f'Content-Type: multipart/report; report-type={report_type}; boundary="b"\n\n'
        "--b\nContent-Type: text/plain\n\nThis is the mail system.\n\n"
        f"--b\nContent-Type: message/{report_type}\n\n{fields}\n"
        f"--b\nContent-Type: text/rfc822-headers\n\n{returned_headers}\n--b--\n"
    )
