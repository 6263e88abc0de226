"""Exports a tiny random model of every architecture that transformers has for our tasks."""
