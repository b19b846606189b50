"""Elementwise mathematics beyond arithmetic."""
