//! Protobuf's text format, turned into its wire format.
//!
//! Our schemas hold only the fields that we use, and TensorFlow adds fields and enum values with each release.
//! So unknown ones are skipped here, where the usual text parsers refuse the whole file.

use std::{collections::HashMap, sync::LazyLock};

use prost::Message;
use prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorSet, field_descriptor_proto::Type};

use crate::wire::{put_bytes, put_nested, put_varint};

const MAX_DEPTH: usize = 100;

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct TextError {
    line: usize,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("the text is cut short")]
    CutShort,
    #[error("the text is cut short inside a string")]
    OpenString,
    #[error("expected a name or a number, found '{}'", .0.escape_ascii())]
    NoWord(u8),
    #[error("messages nest more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("'{word}' is no value for '{field}'")]
    BadValue { word: String, field: String },
}

/// Encodes `text` as the message of that full name, such as `tensorflow.GraphDef`.
pub fn to_wire(message: &str, text: &[u8]) -> Result<Vec<u8>, TextError> {
    let mut parser = Parser { text, at: 0 };
    let mut out = Vec::new();
    parser.message(SCHEMA.messages.get(&format!(".{message}")), None, 0, &mut out).map_err(|problem| TextError {
        line: 1 + text[..parser.at.min(text.len())].iter().filter(|&&byte| byte == b'\n').count(),
        problem,
    })?;
    Ok(out)
}

#[derive(Default)]
struct Schema {
    messages: HashMap<String, DescriptorProto>,
    /// By enum and value name, joined with a dot.
    enum_values: HashMap<String, i32>,
}

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let mut schema = Schema::default();
    for file in FileDescriptorSet::decode(crate::DESCRIPTORS).expect("the build script wrote it").file {
        let package = format!(".{}", file.package());
        for choice in &file.enum_type {
            let values = choice.value.iter().map(|v| (format!("{package}.{}.{}", choice.name(), v.name()), v.number()));
            schema.enum_values.extend(values);
        }
        let mut pending: Vec<_> = file.message_type.into_iter().map(|message| (package.clone(), message)).collect();
        while let Some((scope, message)) = pending.pop() {
            let name = format!("{scope}.{}", message.name());
            pending.extend(message.nested_type.iter().map(|inner| (name.clone(), inner.clone())));
            schema.messages.insert(name, message);
        }
    }
    schema
});

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
}

type Parsed<T = ()> = Result<T, Problem>;

impl<'a> Parser<'a> {
    /// The next byte that is not space or comment.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b'#' => self.at += self.text[self.at..].iter().take_while(|&&b| b != b'\n' && b != b'\r').count(),
                byte if byte.is_ascii_whitespace() => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn word(&mut self) -> Parsed<&'a str> {
        let next = self.peek().ok_or(Problem::CutShort)?;
        let rest = &self.text[self.at..];
        let length = rest.iter().take_while(|b| b.is_ascii_alphanumeric() || b"_.+-".contains(b)).count();
        self.at += length;
        match str::from_utf8(&rest[..length]) {
            Ok(word) if length > 0 => Ok(word),
            _ => Err(Problem::NoWord(next)),
        }
    }

    fn message(
        &mut self,
        schema: Option<&DescriptorProto>,
        close: Option<u8>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Parsed {
        if depth > MAX_DEPTH {
            return Err(Problem::TooDeep);
        }
        while self.peek() != close {
            let name = self.word()?;
            let field = schema.and_then(|schema| schema.field.iter().find(|field| field.name() == name));
            self.eat(b':');
            if self.eat(b'[') {
                while !self.eat(b']') {
                    self.value(field, depth, out)?;
                    self.eat(b',');
                }
            } else {
                self.value(field, depth, out)?;
            }
            let _ = self.eat(b',') || self.eat(b';');
        }
        self.at += 1;
        Ok(())
    }

    fn value(&mut self, field: Option<&FieldDescriptorProto>, depth: usize, out: &mut Vec<u8>) -> Parsed {
        let number = field.map_or(0, |field| field.number() as u32);
        match (self.peek(), field.map(|field| (field, field.r#type()))) {
            (Some(open @ (b'{' | b'<')), known @ (None | Some((_, Type::Message)))) => {
                self.at += 1;
                let close = Some(if open == b'{' { b'}' } else { b'>' });
                let schema = known.and_then(|(field, _)| SCHEMA.messages.get(field.type_name()));
                match known {
                    Some(_) => put_nested(out, number, |out| self.message(schema, close, depth + 1, out)),
                    None => self.message(None, close, depth + 1, out),
                }
            }
            (Some(b'"' | b'\''), None) => self.string().map(drop),
            (Some(b'"' | b'\''), Some((_, Type::String | Type::Bytes))) => {
                self.string().map(|bytes| put_bytes(out, number, &bytes))
            }
            (_, None) => self.word().map(drop),
            (_, Some((field, _))) => {
                let word = self.word()?;
                put_scalar(field, word, out)
                    .ok_or_else(|| Problem::BadValue { word: word.into(), field: field.name().into() })
            }
        }
    }

    /// One or more adjacent quoted strings, with C's escapes.
    fn string(&mut self) -> Parsed<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Some(quote @ (b'"' | b'\'')) = self.peek() {
            self.at += 1;
            loop {
                match self.next_byte()? {
                    b'\\' => self.escape(&mut bytes)?,
                    byte if byte == quote => break,
                    byte => bytes.push(byte),
                }
            }
        }
        Ok(bytes)
    }

    fn next_byte(&mut self) -> Parsed<u8> {
        self.at += 1;
        self.text.get(self.at - 1).copied().ok_or(Problem::OpenString)
    }

    fn escape(&mut self, bytes: &mut Vec<u8>) -> Parsed {
        match self.next_byte()? {
            b'0'..=b'7' => {
                self.at -= 1;
                bytes.push(self.digits(8, 3) as u8);
            }
            b'x' | b'X' => bytes.push(self.digits(16, 2) as u8),
            width @ (b'u' | b'U') => {
                let code = self.digits(16, if width == b'u' { 4 } else { 8 });
                bytes.extend(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER).to_string().bytes());
            }
            other => bytes.push(b"abtnvfr".iter().position(|&b| b == other).map_or(other, |index| index as u8 + 7)),
        }
        Ok(())
    }

    fn digits(&mut self, radix: u32, most: usize) -> u32 {
        let digits = self.text[self.at..].iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
        let (count, value) = digits.fold((0, 0), |(count, value), digit| (count + 1, value * radix + digit));
        self.at += count;
        value
    }
}

fn put_scalar(field: &FieldDescriptorProto, word: &str, out: &mut Vec<u8>) -> Option<()> {
    let key = (field.number() as u64) << 3;
    let integer = || match word.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => word.parse::<i64>().map(|value| value as u64).or_else(|_| word.parse()).ok(),
    };
    let value = match field.r#type() {
        Type::Float => {
            let value: f32 = word.parse().or_else(|_| word.trim_end_matches(['f', 'F']).parse()).ok()?;
            put_varint(out, key | 5);
            out.extend(value.to_le_bytes());
            return Some(());
        }
        Type::Bool => {
            ["false", "true", "False", "True", "f", "t", "0", "1"].iter().position(|w| *w == word)? as u64 % 2
        }
        Type::Enum => integer().unwrap_or_else(|| {
            // A reference type is numbered 100 above its plain type.
            let (name, offset) = word.strip_suffix("_REF").map_or((word, 0), |plain| (plain, 100));
            SCHEMA.enum_values.get(&format!("{}.{name}", field.type_name())).map_or(0, |&value| value as u64 + offset)
        }),
        Type::Int32 | Type::Int64 | Type::Uint32 | Type::Uint64 => integer()?,
        _ => return None,
    };
    put_varint(out, key);
    put_varint(out, value);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensorflow::{GraphDef, attr_value::Value};

    fn graph(text: &str) -> Result<GraphDef, TextError> {
        to_wire("tensorflow.GraphDef", text.as_bytes()).map(|wire| GraphDef::decode(&wire[..]).unwrap())
    }

    #[test]
    fn reads_every_spelling_and_skips_what_it_does_not_know() {
        let graph = graph(
            "# saved by hand\r\nnode < name: 'a' \"\\303\\251\\n\" op: \"Add\"; input: ['x', 'y:1'] future { deep { n: -1.5e3 } }\n\
             attr { key: 'T' value: { type: DT_FLOAT_REF } } attr { key: 'f' value { f: 2.5f } } >\n versions { producer: 27 }",
        )
        .unwrap();
        let node = &graph.node[0];
        assert_eq!((&*node.name, &*node.op), ("aé\n", "Add"));
        assert_eq!(node.input, ["x", "y:1"]);
        assert_eq!(node.attr["T"].value, Some(Value::Type(101)));
        assert_eq!(node.attr["f"].value, Some(Value::F(2.5)));
    }

    #[test]
    fn errors_name_their_line() {
        assert_eq!(graph("node {\n name: 'a'\n").unwrap_err().to_string(), "line 3: the text is cut short");
        assert_eq!(graph("node {\n name: 7 }").unwrap_err().to_string(), "line 2: '7' is no value for 'name'");
        assert!(graph(&"a {".repeat(100_000)).unwrap_err().to_string().contains("nest more than"));
    }
}
