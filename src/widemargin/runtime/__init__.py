"""Threads, memory, progress and compilation: what the numerics run on."""
