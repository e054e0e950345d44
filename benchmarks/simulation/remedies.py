"""The simulated operator, who runs the commands that a finding's text names, and no others.

The operator knows what was renamed, but not which mail is owed. Arguments that the text omits come from the finding.
"""

import re
import shlex

from benchmarks.simulation.faults import run_rename_command

_COMMAND_PATTERN = re.compile(r"`reportfan ([^`]+)`")
_PERIOD_COMMANDS = frozenset({"replay", "revise", "release"})


def follow_remedies(simulation):
    """Run the remedies of the current findings. A rename changes the ids in the others, so it goes first and alone."""
    installation = simulation.installation
    renamed_entities = [
        entity
        for entity in (*installation.reports, *installation.tenants)
        if any(_asks_for_rename(finding, entity) for finding in simulation.findings)
    ]
    for entity in renamed_entities:
        simulation.result.command_counts["rename"] += 1
        run_rename_command(simulation, entity)
    if renamed_entities:
        return
    for finding in simulation.findings:
        subjects = [report for report in installation.reports if finding.report in report.ids]
        for arguments in build_remedy_commands(finding):
            simulation.result.command_counts[arguments[0]] += 1
            simulation.run_command(*arguments, "--yes", subjects=subjects)


def acknowledge_findings(simulation):
    for finding in simulation.findings:
        simulation.result.command_counts[f"acknowledge {finding.kind}"] += 1
        simulation.run_command("acknowledge", finding.id)


def asks_only_for_acknowledgement(finding):
    return {command[0] for command in _parse_commands(finding)} == {"acknowledge"}


def build_remedy_commands(finding):
    """Return the arguments of each command that sends mail in the text of `finding`, completed from it."""
    commands = []
    for name, *arguments in _parse_commands(finding):
        if name == "dead-letters":
            commands.append([name, *arguments])
        if name not in _PERIOD_COMMANDS:
            continue
        if not arguments or arguments[0].startswith("--"):
            arguments.insert(0, finding.report)
        if "--period" not in arguments:
            arguments += ["--period", finding.period]
        if None not in arguments:
            commands.append([name, *arguments])
    return commands


def _parse_commands(finding):
    return [shlex.split(command) for command in _COMMAND_PATTERN.findall(finding.message)]


def _asks_for_rename(finding, entity):
    named_ids = {finding.report, *finding.bounds_by_tenant}
    return (
        entity.unreported_old_id
        and not named_ids.isdisjoint({entity.unreported_old_id, entity.id})
        and any(command[:2] == ["rename", entity.kind] for command in _parse_commands(finding))
    )
