//! From a job's JSON to its Rust type.
//!
//! serde_json reads good data. Whatever it refuses is read again here, for two reasons: PHP writes an empty map as
//! `[]`, and serde_json's errors quote the value, which must not reach a log.

use std::fmt::{self, Display};

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Expected, Unexpected, Visitor};
use serde_json::Value;

/// Reads JSON as a `T`. The error names the place and the cause, and holds no part of the data.
pub fn read_data<T: DeserializeOwned>(json: &str, missing_field_hint: Option<&str>) -> Result<T, String> {
    serde_json::from_str(json).or_else(|_| {
        let value: Value = serde_json::from_str(json)
            .map_err(|_| "data: nested over 128 deep, or holds a number or an escape that JSON readers refuse")?;
        T::deserialize(Loose(&value)).map_err(|error| {
            let hint = missing_field_hint.filter(|_| error.is_missing_field);
            format!("data{}: {error}{}", error.path, hint.map(|hint| format!("; {hint}")).unwrap_or_default())
        })
    })
}

/// A job's data in one spelling, whatever the order of its keys.
pub(crate) fn data_key(json: &str) -> String {
    let sorted = serde_json::from_str::<Value>(json).map(|mut value| {
        value.sort_all_objects();
        value.to_string()
    });
    sorted.unwrap_or_else(|_| json.into())
}

#[derive(Debug)]
struct Mismatch {
    path: String,
    problem: String,
    is_missing_field: bool,
}

impl Mismatch {
    fn new(problem: impl Into<String>) -> Self {
        Self { path: String::new(), problem: problem.into(), is_missing_field: false }
    }

    fn under(mut self, step: impl Display) -> Self {
        self.path = format!("{step}{}", self.path);
        self
    }
}

impl Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem)
    }
}

impl std::error::Error for Mismatch {}

impl de::Error for Mismatch {
    fn custom<T: Display>(_: T) -> Self {
        Self::new("the value is not one that the job's type accepts")
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Bool(_) => "a boolean",
            Unexpected::Unsigned(_) | Unexpected::Signed(_) => "an integer",
            Unexpected::Float(_) => "a fraction",
            Unexpected::Str(_) | Unexpected::Char(_) => "a string",
            Unexpected::Unit => "null",
            Unexpected::Seq => "a list",
            Unexpected::Map => "a map",
            _ => "something else",
        };
        Self::new(format!("expected {expected}, found {found}"))
    }

    fn invalid_value(_: Unexpected, expected: &dyn Expected) -> Self {
        Self::new(format!("expected {expected}, found a value outside it"))
    }

    fn invalid_length(length: usize, expected: &dyn Expected) -> Self {
        Self::new(format!("expected {expected}, found {length} items"))
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::new(format!("expected one of {}", expected.join(", ")))
    }

    fn unknown_field(_: &str, expected: &'static [&'static str]) -> Self {
        Self::new(format!("expected only the fields {}", expected.join(", ")))
    }

    fn missing_field(field: &'static str) -> Self {
        Self { is_missing_field: true, ..Self::new(format!("missing field `{field}`")) }
    }
}

struct Loose<'a>(&'a Value);

impl<'de> Loose<'de> {
    /// The ways that producers write "no data".
    fn is_empty(&self) -> bool {
        match self.0 {
            Value::Null => true,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(map) => map.is_empty(),
            Value::Bool(_) | Value::Number(_) => false,
        }
    }

    fn entries(&self, fields: &'static [&'static str]) -> Entries<'de> {
        let entries: Vec<_> = match self.0 {
            Value::Object(map) => map.iter().map(|(key, value)| (key.clone(), value)).collect(),
            Value::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
            _ => Vec::new(),
        };
        Entries { rest: entries.into_iter(), current: None, fields }
    }
}

impl<'de> Deserializer<'de> for Loose<'de> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(number), _) => visitor.visit_u64(number),
                (_, Some(number)) => visitor.visit_i64(number),
                _ => visitor.visit_f64(number.as_f64().unwrap_or(f64::NAN)),
            },
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Array(items) => {
                let mut rest = Items(items.iter().enumerate());
                let value = visitor.visit_seq(&mut rest)?;
                if rest.0.len() == 0 { Ok(value) } else { Err(de::Error::invalid_length(items.len(), &"fewer")) }
            }
            Value::Object(_) => visitor.visit_map(self.entries(&[])),
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.0.as_str() {
            Some("INF") => visitor.visit_f64(f64::INFINITY),
            Some("-INF") => visitor.visit_f64(f64::NEG_INFINITY),
            Some("NAN") => visitor.visit_f64(f64::NAN),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Mismatch> {
        // A command with no arguments has no data to speak of either.
        let no_arguments = *self.0 == serde_json::json!({ "args": [] });
        if self.is_empty() || no_arguments { visitor.visit_unit() } else { self.deserialize_any(visitor) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        if self.0.is_array() { visitor.visit_map(self.entries(&[])) } else { self.deserialize_any(visitor) }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        if self.0.is_object() || self.is_empty() {
            visitor.visit_map(self.entries(fields))
        } else {
            self.deserialize_any(visitor)
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        match self.0 {
            Value::String(case) => visitor.visit_enum(StrDeserializer::new(case)),
            Value::Object(map) if map.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(self.entries(variants)))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 char str string bytes byte_buf unit seq tuple tuple_struct
        identifier
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Value>>);

impl<'de> de::SeqAccess<'de> for Items<'de> {
    type Error = Mismatch;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Mismatch> {
        let read =
            |(index, item)| seed.deserialize(Loose(item)).map_err(|error| error.under(format_args!("[{index}]")));
        self.0.next().map(read).transpose()
    }
}

struct Entries<'a> {
    rest: std::vec::IntoIter<(String, &'a Value)>,
    current: Option<(String, &'a Value)>,
    /// The keys that the type itself declares. Any other key is data, and stays out of the path.
    fields: &'static [&'static str],
}

impl<'de> de::MapAccess<'de> for Entries<'de> {
    type Error = Mismatch;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Mismatch> {
        self.current = self.rest.next();
        self.current.as_ref().map(|(key, _)| seed.deserialize(Key(key))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Mismatch> {
        let (key, value) = self.current.take().expect("serde reads a key before its value");
        let step = if self.fields.contains(&key.as_str()) { &key } else { "*" };
        seed.deserialize(Loose(value)).map_err(|error| error.under(format_args!(".{step}")))
    }
}

/// A map's key: text, or an integer written as text.
struct Key<'a>(&'a str);

macro_rules! integer_keys {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
            match (self.0.parse(), self.0.parse()) {
                (Ok(number), _) => visitor.visit_u64(number),
                (_, Ok(number)) => visitor.visit_i64(number),
                _ => visitor.visit_str(self.0),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Key<'_> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_str(self.0)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_enum(StrDeserializer::new(self.0))
    }

    integer_keys! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    serde::forward_to_deserialize_any! {
        bool i128 u128 f32 f64 char str string bytes byte_buf option unit unit_struct seq tuple tuple_struct map struct
        identifier ignored_any
    }
}
