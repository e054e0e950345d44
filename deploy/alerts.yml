# Prometheus alert rules. They expect a scrape job named `reportfan`; docs/reference/api.md has one.
# Every web process reports the whole fleet, so rules take the `max` of them and never the sum.
groups:
  - name: reportfan
    rules:
      - alert: ReportfanUnobserved
        expr: absent(up{job="reportfan"} == 1)
        for: 5m
        labels: { severity: page }
        annotations:
          summary: No web process gives metrics. The service or its ledger is down, or the token has expired.

      - alert: ReportfanLedgerUnwritable
        expr: max(reportfan_findings{kind="ledger"}) > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: The ledger cannot be written, so nothing is sent. Its disk may be full.

      - alert: ReportfanRunsOverdue
        expr: max(reportfan_findings{kind=~"overdue|no_run"}) > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: A period is past its deadline. `reportfan health` says which.

      - alert: ReportfanNoWorker
        expr: max(reportfan_queue_depth) > 0 and max(reportfan_workers) == 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ $value | humanize }} mails wait, and no worker is running."

      - alert: ReportfanRelayDown
        expr: max by (relay) (reportfan_relay_outages) > 0
        for: 10m
        labels: { severity: page }
        annotations:
          summary: The relay {{ $labels.relay }} takes no mail. Nothing is lost while it is paused.

      - alert: ReportfanQueueSlow
        expr: max(reportfan_oldest_wait_seconds) > 3600 and max(reportfan_pauses) == 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: A mail has been ready for {{ $value | humanizeDuration }}. Add workers or connections.

      - alert: ReportfanRunNotSent
        expr: max by (kind) (reportfan_findings{kind=~"failed|held|missed|project|relay|unheard|left_out|nobody"}) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: A finding of the kind {{ $labels.kind }} keeps a report from going out. See `reportfan health`.

      - alert: ReportfanReportDisappeared
        expr: max by (kind) (reportfan_findings{kind=~"removed|renamed"}) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: A report or tenant has disappeared, or has a new id. `reportfan health` names the command to run.

      - alert: ReportfanPeriodListEnding
        expr: max(reportfan_findings{kind="calendar_end"}) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: A report's file of periods ends soon, or has ended. `reportfan health` names it.

      - alert: ReportfanClockJumped
        expr: max by (kind) (reportfan_findings{kind=~"clock|read_early"}) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: The ledger's clock has jumped, and some periods were read before they ended. See `reportfan health`.

      - alert: ReportfanRowsNotSent
        expr: max by (kind) (reportfan_findings{kind=~"late_rows|owner_mismatch|test_run"}) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: A finding of the kind {{ $labels.kind }} shows rows that subscribers lack. See `reportfan health`.

      - alert: ReportfanLedgerHeld
        expr: max(reportfan_findings{kind="restored"}) > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: The ledger was restored or has failed over, and sends nothing until `reportfan recover`.

      - alert: ReportfanEventsUnrouted
        expr: max(reportfan_findings{kind="unrouted"}) > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Events wait, and no scheduler takes them.

      - alert: ReportfanUnknowns
        expr: max(reportfan_findings{kind="unknown"}) > 0
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: Some mails may or may not have gone out. Settle them with `reportfan resolve`.

      - alert: ReportfanMailUndelivered
        expr: max(reportfan_findings{kind="undelivered"}) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: Far more of a run was rejected or bounced than is normal. See `reportfan health`.

      - alert: ReportfanDeadLetters
        expr: max(reportfan_findings{kind="dead_letters"}) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: Some mails were given up. Put the cause right, then `reportfan replay` their period.

      - alert: ReportfanMailboxAway
        expr: max(reportfan_findings{kind="mailbox"}) > 0
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: The bounce mailbox cannot be read, so bounces and complaints suppress nobody.

      - alert: ReportfanManyRefused
        expr: |
          max by (report) (sum by (report, instance) (reportfan_recent_deliveries{state=~"rejected|bounced"}))
            > 20 + 0.05 * max by (report) (sum by (report, instance) (reportfan_recent_deliveries{state!="skipped"}))
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: Over 5% of the mails of {{ $labels.report }} were rejected or bounced, which harms the sender's name.

      - alert: ReportfanLeftPaused
        expr: max(reportfan_pauses) > 0
        for: 12h
        labels: { severity: ticket }
        annotations:
          summary: Sending has been paused for 12 hours. `reportfan resume` lifts it.
