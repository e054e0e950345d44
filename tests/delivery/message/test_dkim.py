"""DKIM signatures, verified by dkimpy with the DNS record that `check` prints."""

import re
from datetime import UTC, datetime
from functools import cache

import dkim
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from hypothesis import given, settings
from hypothesis import strategies as st

from config.dkim import DkimSettings
from delivery.message.dkim import DkimSigner, build_dns_record, find_signing_domain
from delivery.message.mime import MessageBuilder
from reports.models.mail import Attachment, RenderedMail
from tests.support.http_apis import FakeSesApi, configure_relay
from tests.support.project import REPORT_DATE

KEY_FACTORIES = {
    "rsa": lambda: rsa.generate_private_key(65537, 2048),
    "ed25519": ed25519.Ed25519PrivateKey.generate,
    "ecdsa": lambda: ec.generate_private_key(ec.SECP256R1()),
}


@cache
def get_pem(key_type):
    return KEY_FACTORIES[key_type]().private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def verify_signature(content, text_with_record):
    name, strings = re.search(r"(\S+) IN TXT (.*)", text_with_record).groups()
    strings = re.findall(r'"([^"]*)"', strings)
    assert max(map(len, strings)) <= 255
    return dkim.verify(content, dnsfunc=lambda query, **_: {name.encode(): "".join(strings).encode()}.get(query))


def configure_dkim(project, key_type="rsa"):
    """Return the text in which `check` prints the record."""
    project.write_file("dkim.pem", get_pem(key_type))
    project.configure(dkim={'"shop.test"': {"selector": "reports", "key_file": "dkim.pem"}})
    [result] = [result for result in project.run_cli_json("check") if result["subject"] == "dkim shop.test"]
    return result["message"]


@pytest.mark.parametrize("key_type", ["rsa", "ed25519"])
def test_every_mail_verifies_and_its_unsubscribe_headers_are_covered(sqlite_project, key_type):
    sqlite_project.configure(public={"url": "https://mail.shop.test"}, smtp={"connections": 1})
    sqlite_project.add_sellers(3)
    record = configure_dkim(sqlite_project, key_type)
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    sqlite_project.run_cli(
        "preview", "shipments", "--period", REPORT_DATE, "--to", "me@shop.test", "--out", sqlite_project.root / "out"
    )
    contents = [mail.raw for mail in sqlite_project.relay.mails]
    assert [verify_signature(content, record) for content in contents] == [True] * 4
    for original in (b"https://mail.shop.test", b"One-Click", b"Shipments for", b"--=_alternative--"):
        assert not verify_signature(contents[0].replace(original, b"x" + original), record)
    assert not verify_signature(b"Cc: added@other.test\r\n" + contents[0], record)


SETTINGS = DkimSettings(selector="a", key=get_pem("ed25519"))
TEXTS = st.text(st.sampled_from(' \t\r\n:"<>@.aé\0\x0b'), max_size=60)


@settings(max_examples=40)
@given(
    name=TEXTS, subject=TEXTS, text=TEXTS, html=st.none() | TEXTS, file_names=st.lists(TEXTS.filter(bool), max_size=2)
)
def test_any_mail_verifies(name, subject, text, html, file_names):
    attachments = tuple(Attachment(file_name, "text/csv", text.encode()) for file_name in file_names)
    message = MessageBuilder("Bücher, Ltd <reports@eu.shop.test>", "help@shop.test").build_message(
        RenderedMail(name, subject, text, html, attachments), bytes(32), "a@b.test", datetime(2025, 1, 1, tzinfo=UTC)
    )
    content = DkimSigner({"shop.test": SETTINGS}).sign_content(message.content)
    assert content.endswith(message.content)
    assert verify_signature(content, build_dns_record("shop.test", SETTINGS))


@pytest.mark.parametrize(
    ("address", "expected_domain"),
    [("a@shop.test", "shop.test"), ("a@x.eu.shop.test", "eu.shop.test"), ("a@workshop.test", None)],
)
def test_key_is_chosen_by_the_domain_of_the_sender(address, expected_domain):
    assert find_signing_domain(address, {"shop.test", "eu.shop.test"}) == expected_domain


def test_signature_survives_the_headers_that_ses_replaces(sqlite_project):
    with FakeSesApi() as api:
        configure_relay(sqlite_project, api)
        sqlite_project.add_sellers(1)
        record = configure_dkim(sqlite_project)
        sqlite_project.replay_period()
        sqlite_project.run_worker_once()
    content, count = re.subn(rb"(?m)^(Date|Message-ID): [^\r]*", rb"\1: replaced", api.accepted[0].raw)
    assert count == 2 and verify_signature(content, record)


@pytest.mark.slow
def test_mail_waits_for_a_usable_key_instead_of_leaving_unsigned(sqlite_project):
    sqlite_project.add_sellers(4)
    assert "is not an unencrypted RSA or Ed25519" in configure_dkim(sqlite_project, "ecdsa")
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    assert (sqlite_project.get_state_counts(), sqlite_project.relay.mails) == ({"queued": 4}, [])
    record = configure_dkim(sqlite_project)
    sqlite_project.run_worker_once()
    assert [verify_signature(mail.raw, record) for mail in sqlite_project.relay.mails] == [True] * 4
