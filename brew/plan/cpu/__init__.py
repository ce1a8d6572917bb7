"""Binding a program for the CPU: addresses in one arena, and a list of native commands."""
