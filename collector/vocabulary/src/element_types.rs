//! The types of a tensor's elements.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ElementType {
    /// The name that profiles use, whatever the source.
    pub name: &'static str,
    bits: i64,
}

/// Each type's name and bits, and its other spellings: c10's, C++'s and XLA's. Case does not matter.
const TYPES: &[(&str, i64, &[&str])] = &[
    ("float64", 64, &["double", "f64"]),
    ("float32", 32, &["float", "f32"]),
    ("float16", 16, &["half", "f16"]),
    ("bfloat16", 16, &["bf16"]),
    ("float8_e4m3fn", 8, &["f8e4m3fn"]),
    ("float8_e4m3fnuz", 8, &["f8e4m3fnuz"]),
    ("float8_e4m3b11fnuz", 8, &["f8e4m3b11fnuz"]),
    ("float8_e5m2", 8, &["f8e5m2"]),
    ("float8_e5m2fnuz", 8, &["f8e5m2fnuz"]),
    ("float8_e8m0fnu", 8, &["f8e8m0fnu"]),
    ("float4_e2m1fn", 4, &["f4e2m1fn"]),
    ("float4_e2m1fn_x2", 8, &[]),
    ("int64", 64, &["long", "long int", "long long", "s64"]),
    ("int32", 32, &["int", "s32"]),
    ("int16", 16, &["short", "short int", "s16"]),
    ("int8", 8, &["char", "signed char", "s8"]),
    ("int4", 4, &["s4"]),
    ("uint64", 64, &["long unsigned int", "unsigned long", "u64"]),
    ("uint32", 32, &["unsigned int", "u32"]),
    ("uint16", 16, &["short unsigned int", "unsigned short", "u16"]),
    ("uint8", 8, &["byte", "unsigned char", "u8"]),
    ("uint4", 4, &["u4"]),
    ("bool", 8, &["pred"]),
    ("complex64", 64, &["complexfloat", "complex<float>", "c64"]),
    ("complex128", 128, &["complexdouble", "complex<double>", "c128"]),
];

/// The numbers of XLA's `PrimitiveType`.
const XLA_NUMBERS: &[(i32, &str)] = &[
    (1, "pred"),
    (2, "s8"),
    (3, "s16"),
    (4, "s32"),
    (5, "s64"),
    (6, "u8"),
    (7, "u16"),
    (8, "u32"),
    (9, "u64"),
    (10, "f16"),
    (11, "f32"),
    (12, "f64"),
    (15, "c64"),
    (16, "bf16"),
    (18, "c128"),
    (19, "f8e5m2"),
    (20, "f8e4m3fn"),
    (21, "s4"),
    (22, "u4"),
    (23, "f8e4m3b11fnuz"),
    (24, "f8e5m2fnuz"),
    (25, "f8e4m3fnuz"),
];

impl ElementType {
    pub fn named(spelling: &str) -> Option<Self> {
        let bare = spelling.trim_start_matches("torch.").trim_start_matches("c10::");
        let is_it = |known: &str| known.eq_ignore_ascii_case(bare);
        let &(name, bits, _) =
            TYPES.iter().find(|(name, _, others)| is_it(name) || others.iter().copied().any(is_it))?;
        Some(Self { name, bits })
    }

    pub fn of_xla_number(number: i32) -> Option<Self> {
        Self::named(XLA_NUMBERS.iter().find(|(known, _)| *known == number)?.1)
    }

    pub fn bytes(self, elements: i64) -> i64 {
        elements.max(0).saturating_mul(self.bits).saturating_add(7) / 8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_one_name_and_size() {
        let of_ten = |spelling| ElementType::named(spelling).map(|it| (it.name, it.bytes(10)));
        for spelling in ["BFloat16", "c10::BFloat16", "torch.bfloat16", "bf16"] {
            assert_eq!(of_ten(spelling), Some(("bfloat16", 20)));
        }
        assert_eq!(of_ten("Float8_e4m3fn"), Some(("float8_e4m3fn", 10)));
        assert_eq!(of_ten("s4"), Some(("int4", 5)));
        assert_eq!(of_ten("TensorList"), None);
        assert!(XLA_NUMBERS.iter().all(|&(number, _)| ElementType::of_xla_number(number).is_some()));
    }
}
