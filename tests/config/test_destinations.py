"""The settings of destinations, of the mail APIs and of DKIM."""

from datetime import timedelta

import pytest

from config.settings import load_settings
from core.errors import ProjectError


@pytest.fixture
def load_text(tmp_path):
    def load(text):
        (tmp_path / "reportfan.toml").write_text(text)
        return load_settings(tmp_path / "reportfan.toml")

    return load


@pytest.mark.parametrize(
    ("url", "other_settings", "expected_type"),
    [
        ("file:///srv/archive", "", "file"),
        ("s3://bucket/prefix", "", "s3"),
        ("sftp://user@host.test/upload", 'password = "x"', "sftp"),
        ("https://hooks.slack.com/services/T/B/x", "", "slack"),
        ("https://a.b.api.powerplatform.com:443/x?sig=y", "", "teams"),
        ("https://hooks.slack.com.other.test/services/x", 'secret = "x"', "webhook"),
        ("https://chat.test/hooks/x", 'type = "slack"', "slack"),
    ],
)
def test_type_is_inferred_from_an_inline_url_and_from_a_file(load_text, tmp_path, url, other_settings, expected_type):
    (tmp_path / "url").write_text(url + "\n")
    for url_setting in (f'url = "{url}"', 'url_file = "url"'):
        destination = load_text(f"[destinations.a]\n{url_setting}\n{other_settings}").all_queues["destination:a"]
        assert (destination.type, destination.read_url().geturl()) == (expected_type, url)


def test_chat_rate_defaults_to_the_limit_of_the_service(load_text):
    text = '[destinations.a]\nurl = "https://hooks.slack.com/services/x"\n'
    assert load_text(text).destinations["a"].rate == ((1, timedelta(seconds=1)),)
    assert load_text(text + 'rate = "5/m"').destinations["a"].rate == ((5, timedelta(minutes=1)),)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('destinations.mail.url = "file:///a"', '`destinations.mail`: the name "mail" is reserved'),
        ('destinations.A.url = "file:///a"', "must start with a lowercase letter"),
        ('destinations.a.url = "file://archive"', "must have the form file:///srv/archive"),
        ('destinations.a.url = "sftp://user:SECRET@host/a"', "with no password"),
        ('destinations.a.url = "https://host:SECRET/a"', "invalid host or port"),
        ('destinations.a.url = "http://host.test/SECRET"', "must start with https://"),
        ('destinations.a.url = "https://host.test/SECRET"', "needs a `secret`"),
        ('destinations.a.url = "sftp://user@host/a"', "needs `password` or `private_key_file`"),
        ('destinations.a.url_file = "missing"', "Set `type`"),
        ('destinations.a = {url = "file:///a", region = "x"}', '`region` needs type = "s3", not "file"'),
        ('destinations.a = {url = "s3://a", access_key_id = "x"}', "set both"),
        ('destinations.a = {url = "file:///a", path = "../{file_name}"}', "must be a relative path"),
        ('destinations.a = {url = "file:///a", path = "/{file_name}"}', "must be a relative path"),
        ('destinations.a = {url = "file:///a", path = "{tenat}/{file_name}"}', "Did you mean tenant"),
        ('destinations.a = {url = "file:///a", path = "{key.upper}/{file_name}"}', "unknown placeholder"),
        ('destinations.a = {url = "file:///a", path = "{key}.pdf"}', "must have {file_name}"),
        ('smtp = {transport = "ses", host = "x"}', '`host` needs transport = "smtp", not "ses"'),
        ('smtp = {transport = "ses", provider = "mailgun"}', "contradicts"),
        ('smtp = {transport = "mailgun"}', "needs `api_key`"),
        ('relays."destination:a".host = "x"', "must not start with"),
        ('dkim."shop.test".selector = "a"', "`dkim.shop.test.key` is missing"),
    ],
)
def test_invalid_setting_is_rejected_without_quoting_the_url(load_text, text, expected_message):
    with pytest.raises(ProjectError) as raised:
        load_text(text)
    assert expected_message in str(raised.value)
    assert "SECRET" not in str(raised.value)
