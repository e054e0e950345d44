"""The state machine of a send job."""

from types import SimpleNamespace

import pytest

from delivery.worker.jobs import FINAL_STATES, JOB_TRANSITIONS, IllegalTransitionError, JobState, SendJob


def find_reachable_states(start_state):
    reachable_states, pending_states = set(), [start_state]
    while pending_states:
        new_states = JOB_TRANSITIONS[pending_states.pop()] - reachable_states
        reachable_states |= new_states
        pending_states += new_states
    return reachable_states


def test_every_state_is_final_or_can_reach_an_outcome():
    assert {state for state in JobState if JobState.FINISHED not in find_reachable_states(state)} == FINAL_STATES


def test_commit_can_only_follow_an_intent():
    assert [state for state in JobState if JobState.COMMITTING in JOB_TRANSITIONS[state]] == [JobState.AWAITING_INTENT]


def test_job_with_an_intent_cannot_be_released_without_an_outcome():
    assert JobState.RELEASED not in find_reachable_states(JobState.AWAITING_INTENT)


def test_illegal_transition_raises_and_keeps_the_state():
    job = SendJob(delivery=SimpleNamespace(id=7), render_context=None, priority=0, content_chunks=[])
    with pytest.raises(IllegalTransitionError, match="delivery 7 cannot go from CLAIMED to COMMITTING"):
        job.set_state(JobState.COMMITTING)
    assert job.state is JobState.CLAIMED
