"""The statement with WeasyPrint, Matplotlib and XlsxWriter. It has no queue, and records nothing."""

import csv
import io
import multiprocessing
import smtplib
import sys
import time
from base64 import b64encode
from collections import Counter
from email.message import EmailMessage
from functools import cache
from itertools import groupby
from operator import itemgetter

import psycopg
from jinja2 import Environment
from matplotlib.figure import Figure
from weasyprint import HTML
from weasyprint.text.fonts import FontConfiguration
from xlsxwriter import Workbook

from benchmarks.peers import job

_HEADINGS = ("order_ref", "sold_at_utc", "item", "carrier", "amount")
_SELECT_SALES = """
    SELECT email, name, order_ref, updated_at AT TIME ZONE 'UTC', item, carrier, amount
      FROM sellers JOIN shipments ON seller_id = sellers.id
     WHERE updated_at >= '2026-11-01 00:00Z' AND updated_at < '2026-12-01 00:00Z' ORDER BY seller_id, updated_at"""
_TEMPLATE = Environment(autoescape=True).from_string("""
    <h1>Statement for November 2026</h1><p>Hello {{ name }}: {{ sales|length }} orders, ${{ total }}.</p>
    {% for source in chart_sources %}<img src="{{ source }}" width="500">{% endfor %}
    <table style="width:100%;table-layout:fixed">{% for order, sold_at, item, _, amount in sales[:limit] %}
    <tr><td>{{ sold_at.strftime("%b %d") }}<td>{{ order }}<td>{{ item }}<td align="right">${{ amount }}
    {% endfor %}</table>""")


@cache
def get_process_resources():
    return smtplib.SMTP("127.0.0.1", job.SINK_PORT, local_hostname="b"), FontConfiguration(), Figure((6, 2.2), dpi=100)


def draw_chart(figure, method_name, totals):
    figure.clear()
    getattr(figure.add_subplot(), method_name)(list(totals), list(totals.values()))
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()


def write_workbook(sales):
    with Workbook(buffer := io.BytesIO(), {"in_memory": True, "default_date_format": "yyyy-mm-dd hh:mm"}) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate((_HEADINGS, *sales)):
            sheet.write_row(index, 0, row)
    return buffer.getvalue()


def send_statement(address, name, sales):
    client, fonts, figure = get_process_resources()
    totals_by_day, totals_by_item = Counter(), Counter()
    for _, sold_at, item, _, amount in sales:
        totals_by_day[sold_at.day] += float(amount)
        totals_by_item[item] += float(amount)
    charts = draw_chart(figure, "plot", totals_by_day), draw_chart(figure, "barh", totals_by_item)
    variables = {"name": name, "sales": sales, "total": sum(sale[-1] for sale in sales)}
    data_urls = [f"data:image/png;base64,{b64encode(chart).decode()}" for chart in charts]
    pdf = HTML(string=_TEMPLATE.render(variables, chart_sources=data_urls, limit=None)).write_pdf(font_config=fonts)
    csv.writer(csv_buffer := io.StringIO()).writerows((_HEADINGS, *sales))

    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = job.SENDER_ADDRESS, address, "Your statement"
    message.set_content(_TEMPLATE.render(variables, chart_sources=("cid:0", "cid:1"), limit=5), subtype="html")
    for index, chart in enumerate(charts):
        message.add_related(chart, "image", "png", cid=f"<{index}>")
    files = {"statement.pdf": pdf, "sales.csv": csv_buffer.getvalue().encode(), "sales.xlsx": write_workbook(sales)}
    for file_name, content in files.items():
        message.add_attachment(content, "application", "octet-stream", filename=file_name)
    client.send_message(message)


if sys.argv[1:] == ["send"]:
    with multiprocessing.get_context("fork").Pool(job.PEER_PROCESS_COUNT) as pool:
        print("querying at", time.time(), flush=True)
        with psycopg.connect(job.SOURCE_DATABASE_URL) as source:
            sellers = groupby(source.execute(_SELECT_SALES), itemgetter(0, 1))
            pool.starmap(send_statement, [(*seller, [row[2:] for row in rows]) for seller, rows in sellers], 1)
