"""Helpers that render component calls, and expose the blocks that a document would receive."""

from operations.authoring.context import open_preview_context
from operations.authoring.preview import preview_mail
from reports.project import load_project
from reports.rendering.renderer import MailRenderer
from scheduler.periods.selection import parse_selection
from tests.reports.helpers import write_body_templates
from tests.support.project import REPORT_DATE


def render_expression(project, expression, suffix="html", period=REPORT_DATE):
    """Return the mail whose whole body is `expression`, in which `rows` is the dataset."""
    write_body_templates(project, **{suffix: f"{{% set rows = data.shipments %}}{{{{ {expression} }}}}"})
    with open_preview_context(load_project(project.root)) as context:
        return preview_mail(context, "shipments", None, None, parse_selection(period))


def list_text_lines(mail):
    """Return the lines of the text part without padding."""
    return [" ".join(line.split()) for line in mail.text.splitlines() if line.strip()]


def compute_fingerprint(project):
    """Return the hash by which `revise` decides whether the mail of seller 1 has changed."""
    with open_preview_context(load_project(project.root)) as context:
        report = context.project.get_report("shipments")
        [tenant] = context.list_tenants(report, "acme")
        with context.open_snapshot(report, tenant, parse_selection(REPORT_DATE)) as snapshot:
            subscriber = snapshot.find_subscriber("1")
            return MailRenderer(snapshot.edition, snapshot.templates).compute_fingerprint(
                subscriber.id, subscriber.address, subscriber.fields, snapshot.get_content_chunks(subscriber.owners)
            )
