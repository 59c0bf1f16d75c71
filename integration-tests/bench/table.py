"""Runs the benchmarks against all three peers, and prints the table of docs/performance.md. `.ci/bench` runs it."""

from __future__ import annotations

import sys

import against_hta_and_xprof
import against_tfprof
from measure import TABLE

missed = against_hta_and_xprof.main() | against_tfprof.main()
print("\n| Peer | Its time | Ours | Ratio | Floor | Its memory | Ours | Ratio |\n" + "|---" * 8 + "|")
for name, peer, ours, floor in TABLE:
    times = f"{peer.seconds:.1f} s | {ours.seconds:.2f} s | {peer.seconds / ours.seconds:.0f}x | {floor.seconds:.2f} s"
    print(f"| {name} | {times} | {peer.peak_mb:,.0f} MB | {ours.peak_mb:.0f} MB | {peer.peak_mb / ours.peak_mb:.1f}x |")
sys.exit(missed)
