"""The default EHLO name."""

import pytest

from delivery.transports.smtp.ehlo import choose_ehlo_name


@pytest.mark.parametrize(
    ("host_name", "local_address", "expected_name"),
    [
        ("web-1.shop.test", "10.0.0.5", "web-1.shop.test"),
        ("3f2a9c1b7d4e", "10.0.0.5", "[10.0.0.5]"),
        ("web_1.shop.test", "10.0.0.5", "[10.0.0.5]"),
        ("10.0.0.5", "10.0.0.5", "[10.0.0.5]"),
        ("localhost.localdomain", "fe80::1%eth0", "[IPv6:fe80::1]"),
    ],
)
def test_name_is_a_qualified_domain_or_an_address_literal(host_name, local_address, expected_name):
    assert choose_ehlo_name(host_name, local_address) == expected_name


@pytest.mark.parametrize(("helo", "expected_name"), [(None, "[127.0.0.1]"), ("mail.shop.test", "mail.shop.test")])
def test_relay_receives_the_name(sqlite_project, monkeypatch, helo, expected_name):
    monkeypatch.setattr("socket.gethostname", lambda: "container")
    sqlite_project.configure(smtp={"helo": helo})
    sqlite_project.run_cli("check")
    assert sqlite_project.relay.ehlo_names == {expected_name}
