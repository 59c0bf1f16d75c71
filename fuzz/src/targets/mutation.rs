//! Changes to an input that mostly keep it well-formed, so that they reach the code behind the parser.

use fleetprof_proto::wire::{Value, fields, put_bytes, put_varint};

use super::{SEPARATOR, parts, random::Random, tables};

/// Drops, repeats or changes one field, at any depth. None if the bytes are no message.
fn change_field(message: &[u8], random: &mut Random) -> Option<Vec<u8>> {
    let mut all = fields(message).collect::<Result<Vec<_>, _>>().ok().filter(|all| !all.is_empty())?;
    let at = random.below(all.len());
    let changed;
    match (random.below(12), all[at].1) {
        (0, _) => drop(all.remove(at)),
        (1, _) => all.push(all[at]),
        (_, Value::Varint(old)) => all[at].1 = Value::Varint(random.number(old as i64) as u64),
        (_, Value::Bytes(bytes)) => {
            changed = change(bytes, random);
            all[at].1 = Value::Bytes(&changed);
        }
        _ => all[at].1 = Value::Fixed64(random.number(0) as u64),
    }
    let mut out = Vec::new();
    for (number, value) in all {
        let key = u64::from(number) << 3;
        match value {
            Value::Bytes(bytes) => put_bytes(&mut out, number, bytes),
            Value::Varint(value) => [key, value].into_iter().for_each(|part| put_varint(&mut out, part)),
            Value::Fixed64(value) => {
                put_varint(&mut out, key | 1);
                out.extend(value.to_le_bytes());
            }
            Value::Fixed32(value) => {
                put_varint(&mut out, key | 5);
                out.extend(value.to_le_bytes());
            }
        }
    }
    Some(out)
}

/// Replaces one number in text.
fn change_digits(text: &[u8], random: &mut Random) -> Option<Vec<u8>> {
    let from = random.below(text.len());
    let start =
        (from..text.len()).find(|&at| text[at].is_ascii_digit() && (at == 0 || !text[at - 1].is_ascii_digit()))?;
    let end = start + text[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let old = str::from_utf8(&text[start..end]).ok()?.parse().unwrap_or(0);
    Some([&text[..start], random.number(old).to_string().as_bytes(), &text[end..]].concat())
}

fn change_bytes(bytes: &[u8], random: &mut Random) -> Vec<u8> {
    let mut out = bytes.to_vec();
    let at = random.below(bytes.len());
    match random.below(4) {
        _ if bytes.is_empty() => out.push(random.below(256) as u8),
        0 => out.truncate(at),
        1 => out[at] = random.below(256) as u8,
        _ => {
            let end = at + bytes[at..].iter().take_while(|&&byte| byte >= 0x80).count();
            out.truncate(at);
            put_varint(&mut out, random.number(0) as u64);
            out.extend(bytes.iter().skip(if random.below(2) == 0 { end + 1 } else { out.len() }));
        }
    }
    out
}

fn change(bytes: &[u8], random: &mut Random) -> Vec<u8> {
    let kept = (random.below(16) > 0).then(|| change_field(bytes, random));
    let kept = kept.and_then(|kept| kept.or_else(|| change_digits(str::from_utf8(bytes).ok()?.as_bytes(), random)));
    kept.unwrap_or_else(|| change_bytes(bytes, random))
}

pub(crate) fn mutate(input: &[u8], random: &mut Random) -> Vec<u8> {
    let mut parts: Vec<Vec<u8>> = parts(input).into_iter().map(Vec::from).collect();
    for _ in 0..=random.below(3) {
        let at = random.below(parts.len());
        let is_changed_as_table =
            parts[at].starts_with(b"PAR1") && random.below(4) > 0 && tables::change(&mut parts, at, random).is_some();
        if !is_changed_as_table {
            parts[at] = change(&parts[at], random);
        }
    }
    parts.join(SEPARATOR)
}
