//! The values beside a trace's events, which say whose it is. Scripts that rewrite traces often change their types.

use super::{
    Trace,
    json::{self, Cursor},
};
use crate::recorder::MAX_NAME_BYTES;

/// An integer, also where it is written as `3.0`, `3e0` or `"3"`.
pub(super) fn whole_number(value: &[u8]) -> Option<i64> {
    let value = value.trim_ascii();
    // A float would lose the last digits of a time since 1970, so zeros after the point are cut off as text.
    let digits = match value.iter().position(|&byte| byte == b'.') {
        Some(point) if value[point + 1..].iter().all(|&byte| byte == b'0') => &value[..point],
        _ => value,
    };
    json::integer(digits).or_else(|| {
        let number: f64 = str::from_utf8(value).ok()?.parse().ok()?;
        (number.fract() == 0.0 && number.abs() < i64::MAX as f64).then_some(number as i64)
    })
}

/// `value` is the text of a string. A blank name is no name.
pub(super) fn host_name(value: &[u8]) -> Option<String> {
    let name = (value.len() <= MAX_NAME_BYTES).then(|| json::unescape(value))?;
    Some(name.trim().to_owned()).filter(|name| !name.is_empty())
}

/// Takes the rank and the world size. PyTorch gives -1 for both outside a process group.
pub(super) fn read_distributed_info(object: &[u8], trace: &mut Trace) {
    // What comes before a fault in the object still counts.
    let _ = Cursor { bytes: object, at: 0 }.object(|key, cursor| {
        let number = whole_number(cursor.value()?);
        match key {
            b"rank" => trace.rank = number.filter(|&rank| rank >= 0),
            b"world_size" => trace.world_size = number.filter(|&size| size > 0),
            _ => {}
        }
        Ok(())
    });
}
