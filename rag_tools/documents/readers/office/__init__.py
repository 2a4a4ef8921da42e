"""Readers for the Office Open XML formats: Word, PowerPoint and Excel."""
