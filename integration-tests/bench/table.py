"""Runs the benchmarks against every peer, and prints the tables of docs/performance.md. `.ci/bench` runs it."""

from __future__ import annotations

import sys

import against_hta_and_xprof
import against_tfprof
import against_xprof_rs
import axes
from measure import TABLE

# A child's peak memory starts from its parent's, which the check of tfprof's sums raises. So that comes last.
missed = axes.main() | against_hta_and_xprof.main() | against_xprof_rs.main() | against_tfprof.main()
print("\n| Peer | Its time | Ours | Ratio | Floor | Its memory | Ours | Ratio |\n" + "|---" * 8 + "|")
for name, peer, ours, floor in TABLE:
    times = f"{peer.seconds:.3g} s | {ours.seconds:.2f} s | {peer.seconds / ours.seconds:.3g}x | {floor.seconds:.2f} s"
    print(f"| {name} | {times} | {peer.peak_mb:,.0f} MB | {ours.peak_mb:.0f} MB | {peer.peak_mb / ours.peak_mb:.1f}x |")
sys.exit(missed)
