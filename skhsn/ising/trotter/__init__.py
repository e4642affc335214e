"""Discrete imaginary time: whole-world-line heat bath, one chain per SIMD lane."""
