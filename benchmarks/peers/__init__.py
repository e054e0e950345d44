"""The reference job on other Python job queues, tuned for throughput. They run in their own virtual environment."""
