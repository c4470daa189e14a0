//! `#[service]` writes only what differs from method to method. The shared work is ordinary code
//! in `telha_contracts::call`.

use heck::{ToShoutySnakeCase, ToUpperCamelCase};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Error, FnArg, Ident, ItemTrait, Result, ReturnType, TraitItem, Type};

use crate::data::type_argument;
use crate::documentation;

const PACKAGE: &str = "telha.v1";

struct Rpc<'a> {
    ident: &'a Ident,
    doc: String,
    request: &'a Type,
    response: &'a Type,
    client_streaming: bool,
    server_streaming: bool,
    /// Empty for a public method.
    audiences: Vec<Ident>,
    is_for_agents: bool,
    retry: Ident,
    irregular_names: bool,
}

pub fn expand(input: &ItemTrait) -> Result<TokenStream> {
    let (ident, visibility) = (&input.ident, &input.vis);
    let name = ident.to_string();
    let full_name = format!("{PACKAGE}.{name}");
    let doc = documentation(&input.attrs, ident)?;
    let rpcs = input.items.iter().map(Rpc::parse).collect::<Result<Vec<_>>>()?;
    let mut audiences: Vec<&Ident> = rpcs.iter().flat_map(|rpc| &rpc.audiences).collect();
    audiences.sort();
    audiences.dedup();

    let (server, client) = (format_ident!("{ident}Server"), format_ident!("{ident}Client"));
    let server_doc = format!("Serves an implementation of [`{ident}`].");
    let client_doc = format!("Calls [`{ident}`] over any gRPC transport.");
    let table = format_ident!("{}", name.to_shouty_snake_case());
    let table_doc = format!("The methods of [`{ident}`], and who may call them.");
    let requests: Vec<_> = rpcs.iter().map(|rpc| rpc.request).collect();
    let docs = rpcs.iter().map(|rpc| &rpc.doc);
    let signatures: Vec<_> = rpcs.iter().map(Rpc::signature).collect();
    let servers: Vec<_> = rpcs.iter().map(Rpc::server_trait).collect();
    let descriptions = rpcs.iter().map(|rpc| rpc.description(&full_name, &audiences));
    let routes = rpcs.iter().map(|rpc| rpc.route(&full_name));
    let calls = rpcs.iter().map(Rpc::call);

    Ok(quote! {
        #[doc = #doc]
        #visibility trait #ident: Send + Sync + 'static {
            #(#[doc = #docs] #signatures;)*
        }

        #[doc = #table_doc]
        #visibility static #table: ::telha_contracts::Service = ::telha_contracts::Service {
            name: #name,
            full_name: #full_name,
            doc: #doc,
            methods: &[#(<#requests as ::telha_contracts::Rpc>::METHOD),*],
        };

        #[doc = #server_doc]
        #visibility struct #server<T> {
            handler: ::std::sync::Arc<T>,
            max_request_bytes: Option<usize>,
        }

        #[doc = #client_doc]
        #[derive(Clone, Debug)]
        #visibility struct #client<T>(::tonic::client::Grpc<T>);

        const _: () = {
            use ::std::sync::Arc;
            use ::std::task::{Context, Poll};
            use ::telha_contracts::call;
            use ::tonic::codegen::{BoxFuture, http};

            #(#descriptions)*

            impl<T: #(#servers +)* Send + Sync + 'static> #ident for call::Dispatched<T> {
                #(#signatures {
                    <T as #servers>::serve(&self.0, request)
                })*
            }

            impl<T> #server<T> {
                pub fn new(handler: T) -> Self {
                    Self { handler: Arc::new(handler), max_request_bytes: None }
                }

                /// Raises the limit on one request message from gRPC's usual 4 MiB.
                #[must_use]
                pub fn max_decoding_message_size(self, limit_bytes: usize) -> Self {
                    Self { max_request_bytes: Some(limit_bytes), ..self }
                }
            }

            impl<T> Clone for #server<T> {
                fn clone(&self) -> Self {
                    Self { handler: Arc::clone(&self.handler), ..*self }
                }
            }

            impl<T> ::tonic::server::NamedService for #server<T> {
                const NAME: &'static str = #full_name;
            }

            impl<T: #ident> ::tonic::codegen::Service<http::Request<::tonic::body::Body>> for #server<T> {
                type Response = http::Response<::tonic::body::Body>;
                type Error = ::std::convert::Infallible;
                type Future = BoxFuture<Self::Response, Self::Error>;

                fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
                    Poll::Ready(Ok(()))
                }

                fn call(&mut self, request: http::Request<::tonic::body::Body>) -> Self::Future {
                    let (handler, limit) = (Arc::clone(&self.handler), self.max_request_bytes);
                    match request.uri().path() {
                        #(#routes)*
                        _ => Box::pin(::std::future::ready(Ok(call::unknown_method()))),
                    }
                }
            }

            impl<T: call::Transport> #client<T> {
                pub fn new(transport: T) -> Self {
                    Self(::tonic::client::Grpc::new(transport))
                }

                /// Raises the limit on one response message from gRPC's usual 4 MiB.
                #[must_use]
                pub fn max_decoding_message_size(self, limit_bytes: usize) -> Self {
                    Self(self.0.max_decoding_message_size(limit_bytes))
                }

                #(#calls)*
            }
        };
    })
}

impl<'a> Rpc<'a> {
    fn parse(item: &'a TraitItem) -> Result<Self> {
        let malformed =
            || Error::new_spanned(item, "expected `async fn name(request: Request) -> Response;`");
        let TraitItem::Fn(function) = item else { return Err(malformed()) };
        let signature = &function.sig;
        let (1, Some(FnArg::Typed(request)), ReturnType::Type(_, response)) =
            (signature.inputs.len(), signature.inputs.first(), &signature.output)
        else {
            return Err(malformed());
        };
        let ident = &signature.ident;
        let refuse = |problem: &str| Error::new(ident.span(), format!("`{ident}` {problem}"));

        let (mut audiences, mut public, mut retry, mut irregular_names) = (Vec::new(), false, None, false);
        let mut is_for_agents = false;
        for attribute in function.attrs.iter().filter(|attribute| attribute.path().is_ident("rpc")) {
            attribute.parse_nested_meta(|meta| {
                match meta.path.require_ident()?.to_string().as_str() {
                    "audiences" => meta.parse_nested_meta(|audience| {
                        audiences.push(audience.path.require_ident()?.clone());
                        Ok(())
                    })?,
                    "agents" => is_for_agents = true,
                    "public" => public = true,
                    "retry" => retry = Some(meta.value()?.parse()?),
                    "irregular_names" => irregular_names = true,
                    _ => {
                        return Err(meta.error(
                            "expected `audiences`, `agents`, `public`, `retry` or `irregular_names`",
                        ));
                    }
                }
                Ok(())
            })?;
        }
        if public != audiences.is_empty() {
            return Err(refuse("needs either `#[rpc(audiences(..))]` or `#[rpc(public)]`"));
        }
        let (streamed_request, streamed_response) = (type_argument(&request.ty), type_argument(response));
        if streamed_request.is_some() && streamed_response.is_some() {
            return Err(refuse("may stream in one direction only"));
        }
        Ok(Self {
            ident,
            doc: documentation(&function.attrs, ident)?,
            request: streamed_request.unwrap_or(&request.ty),
            response: streamed_response.unwrap_or(response),
            client_streaming: streamed_request.is_some(),
            server_streaming: streamed_response.is_some(),
            audiences,
            is_for_agents,
            retry: retry
                .ok_or_else(|| refuse("needs `#[rpc(retry = Read | Idempotent | WithKey | Never)]`"))?,
            irregular_names,
        })
    }

    /// `get_history` is `GetHistory` on the wire.
    fn name(&self) -> String {
        self.ident.to_string().to_upper_camel_case()
    }

    fn path(&self, service: &str) -> String {
        format!("/{service}/{}", self.name())
    }

    /// Names both the serving and the calling helper in `call`.
    fn shape(&self) -> &'static str {
        match (self.client_streaming, self.server_streaming) {
            (true, _) => "client_streaming",
            (_, true) => "server_streaming",
            _ => "unary",
        }
    }

    /// What must be implemented to serve it through `call::Dispatched`.
    fn server_trait(&self) -> TokenStream {
        let (name, request) = (format_ident!("Serves{}", self.shape().to_upper_camel_case()), self.request);
        quote!(::telha_contracts::call::#name<#request>)
    }

    fn signature(&self) -> TokenStream {
        let Self { ident, request, response, .. } = self;
        let request =
            if self.client_streaming { quote!(::tonic::Streaming<#request>) } else { quote!(#request) };
        let response = if self.server_streaming {
            quote!(::telha_contracts::ResponseStream<#response>)
        } else {
            quote!(#response)
        };
        quote! {
            fn #ident(&self, request: ::tonic::Request<#request>)
                -> impl Future<Output = Result<::tonic::Response<#response>, ::tonic::Status>> + Send
        }
    }

    fn description(&self, service: &str, service_audiences: &[&Ident]) -> TokenStream {
        let Self { doc, request, response, client_streaming, server_streaming, .. } = self;
        let Self { audiences, is_for_agents, retry, irregular_names, .. } = self;
        let (name, path) = (self.name(), self.path(service));
        quote! {
            impl ::telha_contracts::Rpc for #request {
                type Response = #response;
                const METHOD: &'static ::telha_contracts::Method = &::telha_contracts::Method {
                    name: #name,
                    path: #path,
                    doc: #doc,
                    audiences: &[#(::telha_contracts::Audience::#audiences),*],
                    service_audiences: &[#(::telha_contracts::Audience::#service_audiences),*],
                    is_for_agents: #is_for_agents,
                    retry: ::telha_contracts::Retry::#retry,
                    client_streaming: #client_streaming,
                    server_streaming: #server_streaming,
                    irregular_names: #irregular_names,
                    request: <#request as ::telha_contracts::describe::Proto>::declaration,
                    response: <#response as ::telha_contracts::describe::Proto>::declaration,
                };
            }
        }
    }

    fn route(&self, service: &str) -> TokenStream {
        let (ident, path, serve) = (self.ident, self.path(service), format_ident!("serve_{}", self.shape()));
        quote! {
            #path => Box::pin(async move {
                let handler = &*handler;
                Ok(call::#serve(request, limit, |request| T::#ident(handler, request)).await)
            }),
        }
    }

    fn call(&self) -> TokenStream {
        let Self { ident, doc, request, response, .. } = self;
        let send = format_ident!("{}", self.shape());
        let (request, convert) = if self.client_streaming {
            (quote!(::tonic::IntoStreamingRequest<Message = #request>), quote!(into_streaming_request))
        } else {
            (quote!(::tonic::IntoRequest<#request>), quote!(into_request))
        };
        let response =
            if self.server_streaming { quote!(::tonic::Streaming<#response>) } else { quote!(#response) };
        quote! {
            #[doc = #doc]
            pub async fn #ident(&mut self, request: impl #request)
                -> Result<::tonic::Response<#response>, ::tonic::Status> {
                call::#send(&mut self.0, request.#convert()).await
            }
        }
    }
}
