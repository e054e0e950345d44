"""The parts of the `table` component: its model, groups, cell rules and HTML."""
