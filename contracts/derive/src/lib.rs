//! The two macros that make Rust the source of Telha's gRPC contract. `telha-contracts` re-exports
//! them and shows how they are used.

mod data;
mod service;

use proc_macro::TokenStream;
use syn::{Attribute, Error, Expr, ExprLit, Ident, Lit, Meta, Result, parse_macro_input};

/// Describes a prost message or enum, so that it can be exported as `.proto` text.
#[proc_macro_derive(Proto, attributes(reserved))]
pub fn derive_proto(input: TokenStream) -> TokenStream {
    data::expand(&parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

/// Turns a trait into a gRPC service: its server, its client and its table of methods.
#[proc_macro_attribute]
pub fn service(_arguments: TokenStream, input: TokenStream) -> TokenStream {
    service::expand(&parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

/// The item's doc comment. It is the specification that other languages see, so it is required.
fn documentation(attributes: &[Attribute], item: &Ident) -> Result<String> {
    let lines: Vec<String> = attributes
        .iter()
        .filter_map(|attribute| match &attribute.meta {
            Meta::NameValue(pair) if pair.path.is_ident("doc") => match &pair.value {
                Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) => Some(line.value()),
                _ => None,
            },
            _ => None,
        })
        .collect();
    let text = lines.join("\n");
    if text.trim().is_empty() {
        return Err(Error::new(
            item.span(),
            format!("`{item}` is part of the contract and needs a doc comment"),
        ));
    }
    Ok(text)
}
