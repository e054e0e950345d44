"""The faults. Each is a generator: the code before its `yield` injects it, and the code after that repairs it.

A fault that cannot be injected in the current state returns without yielding.
"""

from datetime import time, timedelta
from functools import partial

from benchmarks.simulation.installation import BROKEN_REPORT_FILES, CORRECT_SENDER
from benchmarks.simulation.model import Schedule
from benchmarks.simulation.relay import Refusal, Stage, Wording
from benchmarks.simulation.simulation import ZONES

_SEND_TIMES = (time(0, 30), time(2, 30), time(7), time(13, 15), time(23))
_PERIOD_WEIGHTS = {"day": 8, "week": 2, "month": 1}
_CLOCK_ERROR_WEIGHTS = {
    timedelta(hours=3): 4,
    timedelta(days=2): 4,
    timedelta(days=5): 4,
    timedelta(days=40): 2,
    timedelta(days=365): 1,
}
_MAX_LATENESS_MINUTES = 48 * 60
_SENDER_STAGES = (Stage.MAIL, Stage.RCPT, Stage.DATA, Stage.END_OF_DATA)


def choose_weighted(random, weights):
    return random.choices(list(weights), list(weights.values()))[0]


def remove_entity(simulation, *, collection):
    entities = [entity for entity in getattr(simulation.installation, collection) if entity.is_present]
    if len(entities) > 1:
        entity = simulation.random.choice(entities)
        entity.is_present = False
        simulation.record_step(f"remove the {entity.kind} {entity.id}", entity)
        yield
        entity.is_present = True
        simulation.record_step(f"restore the {entity.kind} {entity.id}", entity)


def rename_entity(simulation, *, collection, runs_command):
    installation = simulation.installation
    entity = simulation.random.choice(getattr(installation, collection))
    if entity.is_present and not entity.unreported_old_id and not installation.has_invalid_settings:
        entity.unreported_old_id = entity.id
        entity.ids.append(f"{entity.key}{len(entity.ids) + 1}")
        simulation.record_step(f"rename the {entity.kind} {entity.unreported_old_id} to {entity.id}", entity)
        if runs_command:
            run_rename_command(simulation, entity)
        yield


def run_rename_command(simulation, entity):
    arguments = ("rename", entity.kind, entity.unreported_old_id, entity.id, "--yes")
    if simulation.run_command(*arguments, subjects=[entity]).exit_code == 0:
        entity.unreported_old_id = None


def change_schedule(simulation):
    random = simulation.random
    report = random.choice(simulation.installation.reports)
    schedule = Schedule(choose_weighted(random, _PERIOD_WEIGHTS), random.choice(_SEND_TIMES))
    if schedule != report.schedule:
        report.schedule = schedule
        simulation.record_step(f"schedule {report.id} every {schedule.every} at {schedule.at:%R}", report)
        yield


def change_zone(simulation):
    tenant = simulation.random.choice(simulation.installation.tenants)
    tenant.zone = simulation.random.choice([zone for zone in ZONES if zone != tenant.zone])
    simulation.record_step(f"move {tenant.id} to {tenant.zone}", tenant)
    yield


def break_report_file(simulation):
    report = simulation.random.choice(simulation.installation.reports)
    if not report.broken_file:
        report.broken_file = simulation.random.choice(list(BROKEN_REPORT_FILES))
        simulation.record_step(f"break {report.broken_file} of {report.id}", report)
        yield
        simulation.record_step(f"repair {report.broken_file} of {report.id}", report)
        report.broken_file = None


def break_setting(simulation):
    installation = simulation.installation
    tenant = simulation.random.choice(installation.tenants)
    target, flag, description, subjects = simulation.random.choice(
        [
            (installation, "has_invalid_settings", "reportfan.toml", []),
            (installation, "has_wrong_source", "the source's URL", []),
            (tenant, "has_invalid_zone", f"the zone of {tenant.id}", [tenant]),
        ]
    )
    if not getattr(target, flag):
        setattr(target, flag, True)
        simulation.record_step(f"break {description}", *subjects)
        yield
        setattr(target, flag, False)
        simulation.record_step(f"repair {description}", *subjects)


def set_wrong_sender(simulation):
    """The relay refuses this sender for ever, so a mail that was frozen with it can never be sent as it is."""
    installation, refusals = simulation.installation, simulation.relay.refusals_by_sender
    if installation.sender == CORRECT_SENDER:
        installation.sender = f"reports@wrong{len(refusals)}.test"
        refusals[installation.sender] = refusal = _generate_refusal(simulation.random, _SENDER_STAGES)
        simulation.record_step(f"set a sender that is refused {refusal}")
        yield
        installation.sender = CORRECT_SENDER
        simulation.record_step("correct the sender")


def refuse_all_mail(simulation):
    relay = simulation.relay
    if not relay.blanket_refusal:
        relay.blanket_refusal = _generate_refusal(simulation.random, list(Stage))
        simulation.record_step(f"the relay refuses all mail {relay.blanket_refusal}")
        yield
        relay.blanket_refusal = None
        simulation.record_step("the relay accepts mail again")


def move_clock(simulation, *, sign):
    if not simulation.clock_error:
        simulation.clock_error = sign * (size := choose_weighted(simulation.random, _CLOCK_ERROR_WEIGHTS))
        simulation.record_step(f"set the clock {'ahead' if sign > 0 else 'back'} by {size}")
        yield
        simulation.clock_error = timedelta()
        simulation.record_step("correct the clock")
        simulation.run_pass()  # a running scheduler would see the step at once


def commit_late_rows(simulation):
    random, installation = simulation.random, simulation.installation
    occurred_at = simulation.now - timedelta(minutes=random.randint(1, _MAX_LATENESS_MINUTES))
    if occurred_at > simulation.started_at:
        report = random.choice(installation.reports)
        subscribers = random.sample(installation.subscribers, 3)
        rows = [simulation.build_row(report, subscriber, occurred_at, simulation.now) for subscriber in subscribers]
        simulation.commit_rows(rows)
        for row in rows:
            simulation.record_step(f"commit {row}", report, row.subscriber)
        yield


def unsubscribe_from_report(simulation):
    """Use the link in the subscriber's last mail, which may have been sent under an earlier id."""
    random, installation = simulation.random, simulation.installation
    report, subscriber = random.choice(installation.reports), random.choice(installation.subscribers)
    url = simulation.model.unsubscribe_urls.get((report, subscriber))
    if url and not installation.has_invalid_settings:
        simulation.deploy()
        simulation.product.post_unsubscribe(url)
        simulation.model.record_unsubscribe(report, subscriber)
        simulation.record_step(f"{subscriber.address} unsubscribes from {report.id}", report, subscriber)
        yield


def _generate_refusal(random, stages):
    return Refusal(stage=random.choice(stages), wording=random.choice(list(Wording)), seed=random.getrandbits(32))


FAULTS = {
    "remove report": partial(remove_entity, collection="reports"),
    "remove tenant": partial(remove_entity, collection="tenants"),
    "rename report": partial(rename_entity, collection="reports", runs_command=True),
    "rename tenant": partial(rename_entity, collection="tenants", runs_command=True),
    "rename report without the command": partial(rename_entity, collection="reports", runs_command=False),
    "rename tenant without the command": partial(rename_entity, collection="tenants", runs_command=False),
    "change schedule": change_schedule,
    "change zone": change_zone,
    "break report": break_report_file,
    "break setting": break_setting,
    "wrong sender": set_wrong_sender,
    "refuse all mail": refuse_all_mail,
    "clock ahead": partial(move_clock, sign=1),
    "clock back": partial(move_clock, sign=-1),
    "late rows": commit_late_rows,
    "unsubscribe": unsubscribe_from_report,
}
# The relay has the most variants: six stages and three wordings.
FAULT_WEIGHTS = dict.fromkeys(FAULTS, 1) | {"refuse all mail": 3, "break report": 2}
