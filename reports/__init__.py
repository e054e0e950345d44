"""Report definitions, data sources, snapshots, rendering and attachments."""
