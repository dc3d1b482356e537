"""Activation stores: filling them through Lightning, and reading them by memory map."""
