"""Continuous imaginary time: world-lines as kink times, one chain per SIMD lane."""
