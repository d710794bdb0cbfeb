//! Makes a plugin from its settings, and refuses any that it does not have.

use serde::de::value::{Error, UnitDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor};

use crate::Result;
use crate::context::did_you_mean;

pub fn read<P: DeserializeOwned>(json: &str) -> Result<P> {
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path| unknown = Some(path.to_string());
    let mut reader = serde_json::Deserializer::from_str(json);
    let read = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&mut reader, &mut note));
    // A misspelt key is the better thing to report, since it also makes the right one go missing.
    if let Some(key) = unknown {
        return Err(format!("it has no setting {key:?}{}", hint::<P>(&key)).into());
    }
    read.or_else(|error| {
        // serde makes a struct with no braces only from null.
        match P::deserialize(UnitDeserializer::<Error>::new()) {
            Ok(plugin) if json == "{}" => return Ok(plugin),
            Ok(_) => return Err("it takes no settings".into()),
            Err(_) => {}
        }
        // The position is in JSON that the user never saw.
        let cause = error.inner().to_string();
        let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
        Err(match error.path().iter().len() {
            0 => cause.replace("missing field", "it needs the setting").into(),
            _ => format!("setting `{}`: {cause}", error.path()).into(),
        })
    })
}

fn hint<T: DeserializeOwned>(typed: &str) -> String {
    let mut names: &[&str] = &[];
    let _ = T::deserialize(Listener(&mut names));
    did_you_mean(typed, names.iter().copied())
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
