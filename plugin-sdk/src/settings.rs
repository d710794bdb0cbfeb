//! Makes a plugin from its settings, and refuses any that it does not have.

use serde::de::value::{Error, MapDeserializer, SeqDeserializer, UnitDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_json::Value;

use crate::Result;
use crate::context::did_you_mean;

pub fn read<P: DeserializeOwned>(json: &str) -> Result<P> {
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path| unknown = Some(path.to_string());
    let reader = Lenient(serde_json::from_str(json)?);
    let read = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(reader, &mut note));
    // A misspelt key is the better thing to report, since it also makes the right one go missing.
    if let Some(key) = unknown {
        return Err(format!("it has no setting {key:?}{}", did_you_mean(&key, names::<P>().iter().copied())).into());
    }
    read.or_else(|error| {
        // serde makes a struct with no braces only from null.
        match P::deserialize(UnitDeserializer::<Error>::new()) {
            Ok(plugin) if json == "{}" => return Ok(plugin),
            Ok(_) => return Err("it takes no settings".into()),
            Err(_) => {}
        }
        let cause = error.inner().to_string();
        Err(match error.path().iter().len() {
            0 => cause.replace("missing field", "it needs the setting").into(),
            _ => format!("setting `{}`: {cause}", error.path()).into(),
        })
    })
}

pub fn names<T: DeserializeOwned>() -> &'static [&'static str] {
    let mut names: &[&str] = &[];
    let _ = T::deserialize(Listener(&mut names));
    names
}

/// Takes `"10"` for a number and `"true"` for a boolean, since `${NAME}` can stand only in quotes.
struct Lenient(Value);

macro_rules! unquoted {
    ($($method:ident)+) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
            let inner = self.0.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
            inner.filter(|inner| inner.is_number() || inner.is_boolean()).unwrap_or(self.0).deserialize_any(visitor)
        })+
    };
}

impl<'de> Deserializer<'de> for Lenient {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        match self.0 {
            Value::Array(items) => SeqDeserializer::new(items.into_iter().map(Self)).deserialize_any(visitor),
            Value::Object(entries) => {
                let entries = entries.into_iter().map(|(key, value)| (Self(key.into()), Self(value)));
                MapDeserializer::new(entries).deserialize_any(visitor)
            }
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        self.0.deserialize_enum(name, variants, visitor)
    }

    unquoted! {
        deserialize_bool deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_u8
        deserialize_u16 deserialize_u32 deserialize_u64 deserialize_f32 deserialize_f64
    }

    serde::forward_to_deserialize_any! {
        i128 u128 char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct
        identifier ignored_any
    }
}

impl IntoDeserializer<'_, serde_json::Error> for Lenient {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Learns the names of a struct's fields, which serde tells only to a deserializer.
struct Listener<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for Listener<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(Error::custom("only the field names were wanted"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Settings {
        below: f64,
        ids: Option<Vec<u8>>,
        strict: bool,
        code: String,
    }

    #[test]
    fn numbers_and_booleans_may_be_quoted_and_text_stays_text() {
        let read = |below| super::read(&format!(r#"{{"below":{below},"ids":["1",2],"strict":"true","code":"7"}}"#));
        let expected = Settings { below: 1.5, ids: Some(vec![1, 2]), strict: true, code: "7".into() };
        assert_eq!(expected, read(r#""1.5""#).unwrap());
        let refusal = read(r#""1,5""#).unwrap_err().to_string();
        assert_eq!(refusal, r#"setting `below`: invalid type: string "1,5", expected f64"#);
    }
}
