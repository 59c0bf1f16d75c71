//! Just enough JSON for trace events, borrowed from a buffer.
//!
//! Real traces are often not quite JSON, and a general parser would refuse the whole file for one bad name.

use std::borrow::Cow;

use fleetprof_common::caveat::TraceLimit;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Stop {
    /// The buffer ends here.
    Incomplete,
    Invalid,
    Past(TraceLimit),
}

const MAX_DEPTH: u32 = 128;
/// The lowest and the highest bit of each byte of a word.
const ONES: u64 = u64::MAX / 255;
const HIGH_BITS: u64 = ONES << 7;
/// So many digits always fit an `i64`.
const SAFE_DIGITS: usize = 18;

pub(super) struct Cursor<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) at: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// The next byte that is not space.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Result<u8, Stop> {
        loop {
            match self.bytes.get(self.at) {
                Some(..=b' ') => self.at += 1,
                Some(&byte) => return Ok(byte),
                None => return Err(Stop::Incomplete),
            }
        }
    }

    #[inline(always)]
    pub(super) fn expect(&mut self, byte: u8) -> Result<(), Stop> {
        if self.peek()? != byte {
            return Err(Stop::Invalid);
        }
        self.at += 1;
        Ok(())
    }

    /// What is between the quotes, still escaped.
    #[inline(always)]
    pub(super) fn string(&mut self) -> Result<&'a [u8], Stop> {
        self.expect(b'"')?;
        let start = self.at;
        loop {
            // Most strings are short, so eight bytes at a time beats a call to a vectorized search.
            while let Some(word) = self.word() {
                let matches = |byte: u8| {
                    (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES) & !(word ^ (ONES * u64::from(byte)))
                };
                let found = (matches(b'"') | matches(b'\\')) & HIGH_BITS;
                self.at += found.trailing_zeros() as usize / 8;
                if found != 0 {
                    break;
                }
            }
            match *self.bytes.get(self.at).ok_or(Stop::Incomplete)? {
                b'"' => break,
                byte => self.at += 1 + usize::from(byte == b'\\'),
            }
        }
        self.at += 1;
        Ok(&self.bytes[start..self.at - 1])
    }

    /// Any value's text. A string loses its quotes.
    #[inline(always)]
    pub(super) fn value(&mut self) -> Result<&'a [u8], Stop> {
        let first = self.peek()?;
        let start = self.at;
        match first {
            b'"' => return self.string(),
            b'{' | b'[' => self.skip_nested()?,
            _ => {
                self.skip_digits();
                self.at += self.bytes[self.at..]
                    .iter()
                    .position(|&byte| matches!(byte, 0..=b' ' | b',' | b'}' | b']'))
                    .ok_or(Stop::Incomplete)?
            }
        }
        if self.at == start { Err(Stop::Invalid) } else { Ok(&self.bytes[start..self.at]) }
    }

    /// Skips digits and points eight at a time, as far as the buffer holds that many.
    #[inline(always)]
    fn skip_digits(&mut self) {
        while let Some(word) = self.word() {
            let at_least = |byte: u8| (word & !HIGH_BITS) + ONES * u64::from(0x80 - byte);
            let others = (!at_least(b'.') | at_least(b'9' + 1) | word) & HIGH_BITS;
            self.at += others.trailing_zeros() as usize / 8;
            if others != 0 {
                break;
            }
        }
    }

    /// The next eight bytes.
    #[inline(always)]
    fn word(&self) -> Option<u64> {
        self.bytes.get(self.at..)?.first_chunk().map(|word| u64::from_le_bytes(*word))
    }

    fn skip_nested(&mut self) -> Result<(), Stop> {
        let mut depth = 0;
        loop {
            match self.peek()? {
                b'"' => {
                    self.string()?;
                    continue;
                }
                b'{' | b'[' if depth == MAX_DEPTH => return Err(Stop::Past(TraceLimit::Depth { levels: MAX_DEPTH })),
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            self.at += 1;
            if depth == 0 {
                return Ok(());
            }
        }
    }

    /// Calls `field` at each value of an object, which it must consume.
    #[inline(always)]
    pub(super) fn object(
        &mut self,
        mut field: impl FnMut(&'a [u8], &mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        self.expect(b'{')?;
        while self.peek()? != b'}' {
            let key = self.string()?;
            self.expect(b':')?;
            field(key, self)?;
            if self.peek()? != b'}' {
                self.expect(b',')?;
            }
        }
        self.at += 1;
        Ok(())
    }
}

/// Calls `field` with each key and value of an object. What comes before a fault in it still counts.
pub(super) fn for_each_field<'a>(object: &'a [u8], mut field: impl FnMut(&'a [u8], &'a [u8])) {
    let _ = Cursor::new(object).object(|key, cursor| cursor.value().map(|value| field(key, value)));
}

/// The values of a list, up to the first fault in it.
pub(super) fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut cursor = Cursor::new(list);
    let mut separator = b'[';
    std::iter::from_fn(move || {
        cursor.expect(std::mem::replace(&mut separator, b',')).ok()?;
        cursor.value().ok()
    })
}

pub(super) fn unescape(raw: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(raw);
    if !text.contains('\\') {
        return text;
    }
    serde_json::from_str::<String>(&format!("\"{text}\"")).map_or(text, Cow::from)
}

#[inline]
pub(super) fn integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    let value_of = |byte: &u8| byte.is_ascii_digit().then(|| i64::from(byte - b'0'));
    let value = match digits.len() {
        0 => None,
        1..=SAFE_DIGITS => digits.iter().try_fold(0, |sum, byte| Some(10 * sum + value_of(byte)?)),
        _ => digits.iter().try_fold(0i64, |sum, byte| sum.checked_mul(10)?.checked_add(value_of(byte)?)),
    };
    value.map(|value| sign * value)
}

/// An integer, also where it is written as `3.0`, `3e0` or `"3"`. Scripts that rewrite traces often change types.
pub(super) fn whole_number(value: &[u8]) -> Option<i64> {
    let value = value.trim_ascii();
    // A float would lose the last digits of a time since 1970, so zeros after the point are cut off as text.
    let digits = match value.iter().position(|&byte| byte == b'.') {
        Some(point) if value[point + 1..].iter().all(|&byte| byte == b'0') => &value[..point],
        _ => value,
    };
    integer(digits).or_else(|| {
        let number: f64 = str::from_utf8(value).ok()?.parse().ok()?;
        (number.fract() == 0.0 && number.abs() < i64::MAX as f64).then_some(number as i64)
    })
}

/// Microseconds as nanoseconds. A float would lose the last digits of a time since 1970.
pub(super) fn nanoseconds(text: &[u8]) -> Option<i64> {
    let (whole, fraction) = text.split_at(text.iter().position(|&byte| byte == b'.').unwrap_or(text.len()));
    let digits = fraction.get(1..).unwrap_or_default();
    match integer(whole).filter(|_| digits.iter().all(u8::is_ascii_digit)) {
        Some(micros) => {
            let tenths =
                (0..4).fold(0, |sum, place| 10 * sum + digits.get(place).map_or(0, |digit| i64::from(digit - b'0')));
            micros.checked_mul(1000)?.checked_add(if text[0] == b'-' { -1 } else { 1 } * ((tenths + 5) / 10))
        }
        None => str::from_utf8(text)
            .ok()?
            .parse::<f64>()
            .ok()
            .filter(|micros| micros.abs() < 9e15)
            .map(|micros| (micros * 1e3).round() as i64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_their_nanoseconds() {
        let times = ["100.7", "0.2", "1700000000000100.701", "-0.5", "7", "1.2e3", "0.19999999", "NaN", ""];
        let expected = [
            Some(100_700),
            Some(200),
            Some(1_700_000_000_000_100_701),
            Some(-500),
            Some(7000),
            Some(1_200_000),
            Some(200),
            None,
            None,
        ];
        assert_eq!(times.map(|text| nanoseconds(text.as_bytes())), expected);
    }

    #[test]
    fn numbers_end_at_their_own_delimiter_wherever_it_falls() {
        for (length, end) in (0..20).flat_map(|length| [",", "}", "]", " ", "\n"].map(|end| (length, end))) {
            let number = format!("{}.5e-3", "9".repeat(length));
            let text = format!("{number}{end}12345678901234567890");
            assert_eq!(Cursor::new(text.as_bytes()).value(), Ok(number.as_bytes()));
        }
    }

    #[test]
    fn strings_end_at_their_own_quote_wherever_it_falls() {
        for length in 0..20 {
            let text = format!(r#""{}\"\\" "rest of the buffer""#, "a".repeat(length));
            assert_eq!(Cursor { bytes: text.as_bytes(), at: 0 }.string().unwrap().len(), length + 4);
        }
    }
}
