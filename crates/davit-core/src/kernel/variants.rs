//! Enums whose variants are stored and shown under their own names.

/// Defines an enum whose variants have names. A doc comment may come before its name, inside the macro's brackets.
///
/// These enums are part of the CRDs. schemars would copy an enum's doc comment into the schema, and would turn a list of
/// documented variants into a `oneOf`. So only rustdoc sees the enum's comment, and variants take `//` comments only.
macro_rules! named_variants {
    ($(#[doc = $doc:literal])* $kind:ident { $($(#[$mark:meta])* $variant:ident),* }) => {
        $(#[cfg_attr(doc, doc = $doc)])*
        #[allow(missing_docs)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $kind { $($(#[$mark])* $variant),* }

        impl $kind {
            /// Every variant, in the order of its declaration.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The variant with exactly this name.
            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|variant| variant.as_str() == name)
            }

            /// The name under which the variant is stored and shown.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => stringify!($variant)),* }
            }
        }

        impl std::fmt::Display for $kind {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.pad(self.as_str())
            }
        }
    };
}

pub(crate) use named_variants;
