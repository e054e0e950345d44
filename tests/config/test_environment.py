"""`REPORTFAN_` variables: near misses of a setting are errors, and service links are ignored."""

import pytest

from config.settings import load_settings
from core.errors import ProjectError


@pytest.fixture
def settings_path(tmp_path):
    path = tmp_path / "reportfan.toml"
    path.write_text("")
    return path


@pytest.mark.parametrize(
    ("name", "expected_suggestion"),
    [
        ("REPORTFAN_MAIL_REDIRECT_TO", "MAIL__REDIRECT_TO"),
        ("reportfan_mail_redirect_to", "MAIL__REDIRECT_TO"),
        ("REPORTFAN__MAIL__REDIRECT_TO", "MAIL__REDIRECT_TO"),
        ("REPORTFAN_MAIL.REDIRECT_TO", "MAIL__REDIRECT_TO"),
        ("REPORTFAN_EMAIL__REDIRECT_TO", "MAIL__REDIRECT_TO"),
        ("REPORTFAN_MAIL_REDIRECT", "MAIL__REDIRECT_TO"),
        ("REPORTFAN_REDIRECT_TO", "MAIL__REDIRECT_TO"),
        ("REPORTFAN_ALLOWED_DOMAINS", "MAIL__ALLOW_DOMAINS"),
        ("REPORTFAN_SMTP_PASSWORD", "SMTP__PASSWORD"),
        ("REPORTFAN_WEB_PORT", "WEB__PORT"),
        ("REPORTFAN_SOURCES_WAREHOUSE", "SOURCES__WAREHOUSE"),
        ("REPORTFAN_LEDGER__DATABASE_URL", "LEDGER"),
        ("REPORTFAN_TIME_ZONE", "TIMEZONE"),
    ],
)
def test_near_miss_is_an_error_that_names_the_intended_variable(settings_path, monkeypatch, name, expected_suggestion):
    monkeypatch.setenv(name, "8080")
    with pytest.raises(ProjectError) as raised:
        load_settings(settings_path)
    assert str(raised.value) == f"The variable {name} is not a setting. Did you mean REPORTFAN_{expected_suggestion}?"


@pytest.mark.parametrize("suffix", ["", "-web", "-smtp", "-ledger", "-mail", "-public", "-mail--canary", "-sources"])
def test_kubernetes_service_links_change_no_setting(settings_path, monkeypatch, suffix):
    expected_settings = load_settings(settings_path)
    links = {
        "SERVICE_HOST": "127.0.0.1",
        "SERVICE_PORT": "80",
        "SERVICE_PORT_HTTP_METRICS": "80",
        "PORT": "tcp://127.0.0.1:80",
        "PORT_80_TCP": "tcp://127.0.0.1:80",
        "PORT_80_TCP_PROTO": "tcp",
        "PORT_80_TCP_PORT": "80",
        "PORT_53_UDP_ADDR": "127.0.0.1",
    }
    for name, value in links.items():
        monkeypatch.setenv(f"reportfan{suffix}_{name}".upper().replace("-", "_"), value)
    assert load_settings(settings_path) == expected_settings


@pytest.mark.parametrize("name", ["PORT", "VERSION", "IMAGE", "TOKEN", "URL", "HOME"])
def test_variable_unlike_every_setting_is_ignored(settings_path, monkeypatch, name):
    monkeypatch.setenv(f"REPORTFAN_{name}", "1")
    monkeypatch.setenv("REPORTFAN_MAIL__REDIRECT_TO", "qa@shop.test")
    assert load_settings(settings_path).mail.redirect_to == "qa@shop.test"
