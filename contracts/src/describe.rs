//! What `#[derive(Proto)]` records about a type. A field points at its type's declaration, so
//! everything in the contract can be found from the services, and there is no list to keep.

use prost::{DecodeError, Message};

/// A message or enum of the contract.
pub trait Proto {
    fn declaration() -> &'static Declaration;
}

#[derive(Debug)]
pub struct Declaration {
    pub name: &'static str,
    pub doc: &'static str,
    pub reserved_numbers: &'static [u32],
    pub reserved_names: &'static [&'static str],
    pub body: Body,
}

#[derive(Debug)]
pub enum Body {
    Message {
        fields: &'static [Field],
        /// Passes bytes through the Rust type, to check that prost and the export read it alike.
        reencode: fn(&[u8]) -> Result<Vec<u8>, DecodeError>,
    },
    Enum(&'static [Value]),
    /// A well-known type, and the file that declares it.
    Imported(&'static str),
}

#[derive(Debug)]
pub struct Field {
    pub name: &'static str,
    pub doc: &'static str,
    pub number: u32,
    /// `optional`, `repeated` or nothing.
    pub label: &'static str,
    pub kind: Kind,
}

#[derive(Debug)]
pub enum Kind {
    Scalar(&'static str),
    Declared(fn() -> &'static Declaration),
}

#[derive(Debug)]
pub struct Value {
    /// As Rust spells it.
    pub name: &'static str,
    pub doc: &'static str,
    pub number: i32,
}

#[doc(hidden)]
pub fn reencode<M: Message + Default>(encoded: &[u8]) -> Result<Vec<u8>, DecodeError> {
    Ok(M::decode(encoded)?.encode_to_vec())
}

impl Proto for prost_types::Timestamp {
    fn declaration() -> &'static Declaration {
        static DECLARATION: Declaration = Declaration {
            name: "google.protobuf.Timestamp",
            doc: "",
            reserved_numbers: &[],
            reserved_names: &[],
            body: Body::Imported("google/protobuf/timestamp.proto"),
        };
        &DECLARATION
    }
}
