"""Readers for mail messages and their attachments."""
