"""Answering "where is my report?": finding the subscriber, and then what happened in each of their periods."""
