"""Exams, dose events and organ doses."""
