//! Enums whose variants have a number on the wire and a name in tables and answers.

/// Neither the order of the variants nor their names may change, since both are stored.
macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $text)] $variant,)*
        }

        impl $name {
            /// In the order of their numbers.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|known| known.name() == name)
            }

            /// An unknown number gives the default.
            #[inline]
            pub fn from_number(number: i64) -> Self {
                Self::ALL.get(number as usize).copied().unwrap_or_default()
            }
        }
    };
}

pub(crate) use named_enum;
