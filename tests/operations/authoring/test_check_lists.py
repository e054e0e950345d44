"""Addresses and time zones as people type them into lists."""


def list_advice(project):
    return [result["message"] for result in project.run_cli_json("check", "--no-relay") if result["advice"]]


def test_check_counts_invalid_addresses_of_all_tenants(sqlite_project):
    tenant_ids = ("a", "b", "c", "d", "e")
    sqlite_project.set_tenants(**dict.fromkeys(tenant_ids, "UTC"))
    for tenant_id in tenant_ids:
        sqlite_project.add_sellers(3, tenant_id)
    sqlite_project.execute_sql("UPDATE sellers SET email = 'none' WHERE id > 1")
    expected = "10 invalid addresses among 15 subscribers. Subscriber 2 of a: The address is invalid"
    assert any(message.startswith(expected) for message in list_advice(sqlite_project))


def test_check_notes_fixed_offset_zone(sqlite_project):
    sqlite_project.set_tenants(acme="EST", beta="America/New_York")
    [message] = [message for message in list_advice(sqlite_project) if "time zone" in message]
    assert message.startswith("The time zone of acme: EST is UTC-05:00 all year.")


def test_pasted_addresses_are_mailed_or_found_as_rejected(sqlite_project):
    sqlite_project.add_sellers(3)
    entries = ("Cara Lee <cara@shop.test>", "\u202aida@shop.test\u202c", "ana@shop.test <ben@shop.test>")
    sqlite_project.execute_sql("UPDATE sellers SET email = ?2 WHERE id = ?1", *enumerate(entries, 1))
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    recipients = sorted(mail.message["To"].addresses[0].addr_spec for mail in sqlite_project.relay.mails)
    assert recipients == ["cara@shop.test", "ida@shop.test"]
    states = [sqlite_project.lookup_delivery(f"{name}@shop.test")["state"] for name in ("cara", "ida", "ben")]
    assert states == ["sent", "sent", "rejected"]
