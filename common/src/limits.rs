//! Bounds on input that several readers share. docs/limits.md lists them with each reader's own.

/// Anything may decompress to this size, and past it to `MAX_EXPANSION` times its own. Real traces reach about 30.
pub const FREE_BYTES: u64 = 16 << 20;
pub const MAX_EXPANSION: u64 = 250;

/// The year 2116. Two such instants differ by less than an `i64` holds, even on clocks that were moved.
pub const MAX_INSTANT_NS: i64 = 1 << 62;
/// About eleven days.
pub const MAX_DURATION_NS: i64 = 1_000_000_000_000_000;

pub fn expands_too_far(compressed: u64, plain: u64) -> bool {
    plain > FREE_BYTES.max(compressed.saturating_mul(MAX_EXPANSION))
}
