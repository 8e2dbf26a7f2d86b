"""Counts what a run spends, and keeps it within --max-cost and the budget of its dataset."""
