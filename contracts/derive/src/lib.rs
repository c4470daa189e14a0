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

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(expansion: Result<proc_macro2::TokenStream>) -> String {
        expansion.unwrap_err().to_string()
    }

    #[test]
    fn a_type_is_told_what_it_lacks() {
        for (source, expected) in [
            ("struct A {}", "`A` is part of the contract and needs a doc comment"),
            ("/** A. */ struct A { #[prost(bool, tag = 1)] b: bool }", "`b` is part of the contract"),
            ("/** A. */ struct A { /** B. */ #[prost(bool)] b: bool }", "`b` needs `tag = N`"),
            ("/** A. */ struct A { /** B. */ #[prost(oneof = \"B\")] b: B }", "does not support `oneof`"),
            ("/** A. */ enum A { /** B. */ B }", "`B` needs `= N`"),
        ] {
            let message = refusal(data::expand(&syn::parse_str(source).unwrap()));
            assert!(message.contains(expected), "{source}: {message}");
        }
    }

    #[test]
    fn a_method_is_told_what_it_lacks() {
        for (attributes, expected) in [
            ("#[rpc(public, retry = Read)]", "needs a doc comment"),
            ("/** B. */ #[rpc(retry = Read)]", "needs either `#[rpc(audiences(..))]`"),
            ("/** B. */ #[rpc(public, audiences(App), retry = Read)]", "needs either"),
            ("/** B. */ #[rpc(audiences(App))]", "needs `#[rpc(retry"),
        ] {
            let source = format!("/** A. */ trait A {{ {attributes} async fn b(request: C) -> D; }}");
            let message = refusal(service::expand(&syn::parse_str(&source).unwrap()));
            assert!(message.contains(expected), "{source}: {message}");
        }
    }
}
