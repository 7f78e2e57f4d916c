//! Finds the values that JSON would change without a word.

use std::fmt::{self, Display};
use std::io;

use serde::Serialize;
use serde::ser::{self, Serializer};

/// A serializer that writes nothing, and fails on what wouldn't come back as it went in.
#[derive(Clone, Copy)]
pub struct Fidelity;

#[derive(Debug)]
pub struct Lossy {
    pub(crate) problem: &'static str,
    /// The outermost field or map key that holds the value.
    pub(crate) field: Option<String>,
}

impl Lossy {
    fn unless(faithful: bool, problem: &'static str) -> Result<(), Self> {
        if faithful { Ok(()) } else { Err(Self { problem, field: None }) }
    }
}

impl Display for Lossy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.problem)
    }
}

impl std::error::Error for Lossy {}

impl ser::Error for Lossy {
    fn custom<T: Display>(_may_quote_the_value: T) -> Self {
        Self {
            problem: "was refused by its own `Serialize`; pass a value that it accepts",
            field: None,
        }
    }
}

const NOT_FINITE: &str =
    "holds a NaN or an infinite float, which JSON can't; use an Option or an enum for that case";
const SOME_OF_NULL: &str = "holds a `Some` of something that encodes as null, \
    which would come back as `None`; use an enum in place of the Option";

/// Asks serde_json itself, and stops it at its first write.
fn encodes_as_null<T: Serialize + ?Sized>(value: &T) -> bool {
    struct FirstWrite(bool);

    impl io::Write for FirstWrite {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 = bytes == b"null";
            Err(io::ErrorKind::Other.into())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut first = FirstWrite(false);
    let _ = serde_json::to_writer(&mut first, value);
    first.0
}

macro_rules! faithful {
    ($($method:ident($($argument:ty),*) -> $gives:ty = $value:expr;)*) => {$(
        fn $method(self $(, _: $argument)*) -> Result<$gives, Lossy> {
            Ok($value)
        }
    )*};
    ($($method:ident($($argument:ty),*))*) => {
        faithful! { $($method($($argument),*) -> () = ();)* }
    };
}

impl Serializer for Fidelity {
    type Ok = ();
    type Error = Lossy;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    faithful! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_none() serialize_unit() serialize_unit_struct(&'static str)
        serialize_unit_variant(&'static str, u32, &'static str)
    }

    faithful! {
        serialize_seq(Option<usize>) -> Self = Self;
        serialize_tuple(usize) -> Self = Self;
        serialize_tuple_struct(&'static str, usize) -> Self = Self;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Self = Self;
        serialize_map(Option<usize>) -> Self = Self;
        serialize_struct(&'static str, usize) -> Self = Self;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> Self = Self;
    }

    fn serialize_f32(self, value: f32) -> Result<(), Lossy> {
        Lossy::unless(value.is_finite(), NOT_FINITE)
    }

    fn serialize_f64(self, value: f64) -> Result<(), Lossy> {
        Lossy::unless(value.is_finite(), NOT_FINITE)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Lossy> {
        value.serialize(self)?;
        Lossy::unless(!encodes_as_null(value), SOME_OF_NULL)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Result<(), Lossy> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> Result<(), Lossy> {
        value.serialize(self)
    }

    fn collect_str<T: Display + ?Sized>(self, _: &T) -> Result<(), Lossy> {
        Ok(())
    }
}

macro_rules! compound {
    ($($kind:ident::$method:ident($($field:ident)?))*) => {$(
        impl ser::$kind for Fidelity {
            type Ok = ();
            type Error = Lossy;

            fn $method<T>(&mut self, $($field: &'static str,)? value: &T) -> Result<(), Lossy>
            where
                T: Serialize + ?Sized,
            {
                value.serialize(*self)
                    $(.map_err(|lossy| Lossy { field: Some($field.to_owned()), ..lossy }))?
            }

            fn end(self) -> Result<(), Lossy> {
                Ok(())
            }
        }
    )*};
}

compound! {
    SerializeSeq::serialize_element()
    SerializeTuple::serialize_element()
    SerializeTupleStruct::serialize_field()
    SerializeTupleVariant::serialize_field()
    SerializeStruct::serialize_field(field)
    SerializeStructVariant::serialize_field(field)
}

impl ser::SerializeMap for Fidelity {
    type Ok = ();
    type Error = Lossy;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Lossy> {
        key.serialize(*self)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Lossy> {
        value.serialize(*self)
    }

    // With `#[serde(flatten)]` on one argument, all of them are entries of a map.
    fn serialize_entry<K, V>(&mut self, key: &K, value: &V) -> Result<(), Lossy>
    where
        K: Serialize + ?Sized,
        V: Serialize + ?Sized,
    {
        self.serialize_key(key)?;
        self.serialize_value(value).map_err(|lossy| {
            let key = serde_json::to_value(key).unwrap_or_default();
            Lossy { field: key.as_str().map(str::to_owned), ..lossy }
        })
    }

    fn end(self) -> Result<(), Lossy> {
        Ok(())
    }
}
