//! Nodes in groups of about the same work, for threads to read or write.

use std::ops::Range;

/// Splits a list of items with these sizes into consecutive ranges. Each but the last has at least `piece_bytes`.
pub(super) fn split(sizes: impl ExactSizeIterator<Item = usize>, piece_bytes: usize) -> Vec<Range<usize>> {
    let count = sizes.len();
    let mut pieces = Vec::new();
    let mut first = 0;
    let mut bytes = 0;
    for (size, end) in sizes.zip(1..) {
        bytes += size;
        if bytes >= piece_bytes || end == count {
            pieces.push(first..end);
            first = end;
            bytes = 0;
        }
    }
    pieces
}
