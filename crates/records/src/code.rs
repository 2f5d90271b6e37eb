//! Fields whose value is one of a list of names.
//!
//! Writers use the typed value. A reader can also meet a name that a newer release added, and
//! keeps it as text.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use enforcer_common::{Class, Reason, Verdict};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A type whose values each have a name in records.
pub trait Named: Copy + Eq + 'static {
    /// Every value, in the order in which the schema lists them.
    const VALUES: &[Self];

    fn name(self) -> &'static str;

    /// What the schema says about a value.
    fn description(self) -> &'static str {
        ""
    }
}

/// Defines an enum and its names. A variant's doc comment is published in the schema.
macro_rules! named_enum {
    ($(#[$meta:meta])* $type:ident { $($(#[doc = $doc:literal])? $variant:ident = $name:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
        pub enum $type {
            $($(#[doc = $doc])? $variant,)+
        }

        impl $type {
            pub const ALL: [Self; [$($name),+].len()] = [$(Self::$variant),+];

            /// The name used in records.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }

        impl $crate::code::Named for $type {
            const VALUES: &[Self] = &Self::ALL;

            fn name(self) -> &'static str {
                self.name()
            }

            fn description(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!($($doc)?),)+
                }
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                output.serialize_str(self.name())
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let code = $crate::code::Code::<Self>::deserialize(input)?;
                code.known().ok_or_else(|| serde::de::Error::custom(format!("`{code}` is unknown")))
            }
        }
    };
}
pub(crate) use named_enum;

macro_rules! kernel_codes {
    ($($type:ty),+) => {$(
        impl Named for $type {
            const VALUES: &[Self] = Self::ALL;

            fn name(self) -> &'static str {
                self.name()
            }
        }
    )+};
}
kernel_codes!(Class, Reason, Verdict);

/// A value of `T`, or a name that this release does not know. Writers make one with `.into()`.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Code<T> {
    Known(T),
    /// The name is untrusted text. It is empty if the field was missing.
    Unknown(Box<str>),
}

impl<T: Named> Code<T> {
    pub fn from_name(name: &str) -> Self {
        let known = T::VALUES.iter().copied().find(|value| value.name() == name);
        known.map_or_else(|| Self::Unknown(name.into()), Self::Known)
    }

    pub fn known(&self) -> Option<T> {
        if let Self::Known(value) = self { Some(*value) } else { None }
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Known(value) => value.name(),
            Self::Unknown(name) => name,
        }
    }
}

impl<T> Default for Code<T> {
    fn default() -> Self {
        Self::Unknown(Box::default())
    }
}

impl<T: Named> From<T> for Code<T> {
    fn from(value: T) -> Self {
        Self::Known(value)
    }
}

impl<T: Named> PartialEq<T> for Code<T> {
    fn eq(&self, other: &T) -> bool {
        matches!(self, Self::Known(value) if value == other)
    }
}

// The fields of `broker::Decision` were strings in release 0.1.0. The next six implementations keep
// the usual ways to read, compare and build them compiling.

impl<T: Named> Deref for Code<T> {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl<T: Named> PartialEq<str> for Code<T> {
    fn eq(&self, name: &str) -> bool {
        self.as_str() == name
    }
}

impl<T: Named> PartialEq<&str> for Code<T> {
    fn eq(&self, name: &&str) -> bool {
        self.as_str() == *name
    }
}

impl<T: Named> From<&str> for Code<T> {
    fn from(name: &str) -> Self {
        Self::from_name(name)
    }
}

impl<T: Named> From<String> for Code<T> {
    fn from(name: String) -> Self {
        Self::from_name(&name)
    }
}

impl<T: Named> From<Code<T>> for String {
    fn from(code: Code<T>) -> Self {
        code.as_str().into()
    }
}

impl<T: Named> fmt::Display for Code<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl<T: Named> Serialize for Code<T> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(self.as_str())
    }
}

impl<'de, T: Named> Deserialize<'de> for Code<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct NameVisitor<T>(PhantomData<T>);

        impl<T: Named> de::Visitor<'_> for NameVisitor<T> {
            type Value = Code<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a name")
            }

            fn visit_str<E>(self, name: &str) -> Result<Code<T>, E> {
                Ok(Code::from_name(name))
            }
        }
        input.deserialize_str(NameVisitor(PhantomData))
    }
}

impl<T: Named> JsonSchema for Code<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<T>().into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        if T::VALUES.iter().any(|value| value.description().is_empty()) {
            let names: Vec<_> = T::VALUES.iter().map(|value| value.name()).collect();
            return json_schema!({ "type": "string", "enum": names });
        }
        let describe = |value: &T| {
            let description = value.description().trim();
            json_schema!({ "description": description, "type": "string", "const": value.name() })
        };
        json_schema!({ "oneOf": T::VALUES.iter().map(describe).collect::<Vec<_>>() })
    }
}
