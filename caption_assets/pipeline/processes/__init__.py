"""A run's extra processes, for an engine that one event loop cannot keep full.

Each is a worker of the dataset: it claims chunks, and commits its own results. The first process
starts them, tells them how many share the engine, and passes their events on as its own.
"""
