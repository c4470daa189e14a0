//! `#[derive(Proto)]` reads prost's own attributes, so a number or a type is written only once.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{
    Attribute, Data, DeriveInput, Error, Field, GenericArgument, Lit, LitStr, PathArguments, Result, Token,
    Type, Variant,
};

use crate::documentation;

const SCALARS: [&str; 9] =
    ["bool", "bytes", "double", "float", "int32", "int64", "string", "uint32", "uint64"];

pub fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let ident = &input.ident;
    let name = ident.to_string();
    let doc = documentation(&input.attrs, ident)?;
    let (reserved_numbers, reserved_names) = reserved(&input.attrs)?;
    let body = match &input.data {
        Data::Struct(data) => {
            let fields = data.fields.iter().map(field).collect::<Result<Vec<_>>>()?;
            quote!(Body::Message { fields: &[#(#fields),*], reencode: ::telha_contracts::describe::reencode::<#ident> })
        }
        Data::Enum(data) => {
            let values = data.variants.iter().map(value).collect::<Result<Vec<_>>>()?;
            quote!(Body::Enum(&[#(#values),*]))
        }
        Data::Union(_) => return Err(Error::new(ident.span(), "expected a struct or an enum")),
    };
    Ok(quote! {
        const _: () = {
            use ::telha_contracts::describe::{Body, Declaration, Field, Proto, Value};
            impl Proto for #ident {
                fn declaration() -> &'static Declaration {
                    static DECLARATION: Declaration = Declaration {
                        name: #name,
                        doc: #doc,
                        reserved_numbers: &[#(#reserved_numbers),*],
                        reserved_names: &[#(#reserved_names),*],
                        body: #body,
                    };
                    &DECLARATION
                }
            }
        };
    })
}

/// Reads `#[reserved(4, "old_name")]`.
fn reserved(attributes: &[Attribute]) -> Result<(Vec<u32>, Vec<String>)> {
    let (mut numbers, mut names) = (Vec::new(), Vec::new());
    for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("reserved")) {
        for literal in attribute.parse_args_with(Punctuated::<Lit, Token![,]>::parse_terminated)? {
            match literal {
                Lit::Int(number) => numbers.push(number.base10_parse()?),
                Lit::Str(name) => names.push(name.value()),
                other => return Err(Error::new(other.span(), "expected a number or a quoted name")),
            }
        }
    }
    Ok((numbers, names))
}

fn field(field: &Field) -> Result<TokenStream> {
    let ident = field.ident.as_ref().ok_or_else(|| Error::new_spanned(field, "a field needs a name"))?;
    let name = ident.unraw().to_string();
    let doc = documentation(&field.attrs, ident)?;
    let (mut number, mut declaration, mut label) = (None, None, String::new());
    let mut scalar = String::new();
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("prost")) {
        attribute.parse_nested_meta(|meta| {
            let key = meta.path.require_ident()?.to_string();
            match key.as_str() {
                "tag" => number = Some(tag(&meta.value()?.parse()?)?),
                "optional" | "repeated" => label = key,
                "message" => declaration = Some(innermost(&field.ty).clone()),
                "enumeration" => declaration = Some(meta.value()?.parse::<LitStr>()?.parse()?),
                _ if SCALARS.contains(&key.as_str()) => {
                    // `bytes = "vec"` chooses a Rust type, and changes nothing on the wire.
                    if meta.input.peek(Token![=]) {
                        meta.value()?.parse::<LitStr>()?;
                    }
                    scalar = key;
                }
                _ => return Err(meta.error(format!("the contract does not support `{key}`"))),
            }
            Ok(())
        })?;
    }
    // prost would number the field by its position, and moving it would then break every client.
    let number = number.ok_or_else(|| Error::new(ident.span(), format!("`{name}` needs `tag = N`")))?;
    let kind = match declaration {
        Some(path) => quote!(Declared(<#path as Proto>::declaration)),
        None => quote!(Scalar(#scalar)),
    };
    Ok(quote! {
        Field {
            name: #name,
            doc: #doc,
            number: #number,
            label: #label,
            kind: ::telha_contracts::describe::Kind::#kind,
        }
    })
}

fn tag(literal: &Lit) -> Result<u32> {
    match literal {
        Lit::Int(number) => number.base10_parse(),
        Lit::Str(text) => text.value().parse().map_err(|error| Error::new(text.span(), error)),
        other => Err(Error::new(other.span(), "expected a field number")),
    }
}

fn value(variant: &Variant) -> Result<TokenStream> {
    let ident = &variant.ident;
    let name = ident.to_string();
    let doc = documentation(&variant.attrs, ident)?;
    let Some((_, number)) = &variant.discriminant else {
        return Err(Error::new(ident.span(), format!("`{name}` needs `= N`")));
    };
    Ok(quote!(Value { name: #name, doc: #doc, number: #number }))
}

/// The `T` of `Option<T>`, `Vec<T>` or `Option<Box<T>>`.
fn innermost(outer: &Type) -> &Type {
    type_argument(outer).map_or(outer, innermost)
}

pub fn type_argument(outer: &Type) -> Option<&Type> {
    let Type::Path(path) = outer else { return None };
    let PathArguments::AngleBracketed(arguments) = &path.path.segments.last()?.arguments else { return None };
    match arguments.args.first()? {
        GenericArgument::Type(inner) => Some(inner),
        _ => None,
    }
}
