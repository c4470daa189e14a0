//! A REST route, and gathering its request from the path, the parameters, the `Idempotency-Key` header and the body.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Method as Verb;
use http::request::Parts;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use telha_contracts::{Method, Rpc};

use super::body::{Body, Response};
use crate::engine::{Engine, Part};
use crate::error::{Error, Result, quoted};
use crate::tenants::{Call, Envelope, Unary};
use crate::transcode::{Kind, Member, Reader, Shape, literal};

pub const TIMEOUT_HEADER: &str = "x-telha-timeout";
pub const IDEMPOTENCY_HEADER: &str = "idempotency-key";
/// A larger body is parsed on the pool, so that the other connections of this thread do not wait for it.
const INLINE_BODY_BYTES: usize = 32 * 1024;
pub const COORDINATE_KEYS: [&str; 3] = ["atValidTime", "atTxTime", "atSourceTime"];

pub type Answer<'a> = BoxFuture<'a, Result<Response>>;
pub type Handler = for<'a> fn(RestCall<'a>, Body) -> Answer<'a>;

pub struct Route {
    pub verb: Verb,
    /// With at most one `{key}`.
    pub path: &'static str,
    pub name: &'static str,
    pub summary: &'static str,
    pub method: &'static Method,
    pub in_path: Option<Member>,
    pub idempotency_key: Option<Member>,
    pub input: Input,
    pub output: Shape,
    pub handler: Handler,
    /// The parts of `path` around its `{key}`.
    pub around: Option<(&'static str, &'static str)>,
}

/// Where the rest of the request is.
pub enum Input {
    /// In the body, as JSON.
    Object(Shape),
    /// In the body, which is one `_json` field's whole text.
    Language {
        member: Member,
        schema: fn() -> Value,
    },
    Parameters(Shape),
    /// In parameters, beside the times to read at.
    Coordinate(Shape),
    /// In parameters, and the body is the content.
    Upload(Shape),
}

impl Route {
    /// What stands for the `{key}`, if the path is this route's.
    pub fn capture<'a>(&self, path: &'a str) -> Option<&'a str> {
        match self.around {
            Some((before, after)) => {
                path.strip_prefix(before)?.strip_suffix(after).filter(|value| !value.is_empty())
            }
            None => (path == self.path).then_some(""),
        }
    }
}

#[derive(Clone, Copy)]
pub struct RestCall<'a> {
    pub engine: &'a Engine,
    pub envelope: Envelope<'a>,
    pub route: &'static Route,
    pub parts: &'a Parts,
}

impl RestCall<'_> {
    pub async fn serve<R: Unary<Feature: Part>>(self, request: R) -> Result<R::Response> {
        self.engine.call(self.envelope, request).await
    }

    pub async fn request<R: Rpc>(self, body: Body) -> Result<R> {
        let (mut reader, body) = (self.head()?, body.whole().await?);
        match &self.route.input {
            Input::Object(shape) => {
                let is_small = body.len() <= INLINE_BODY_BYTES;
                let parse = move || reader.object(shape, &body, "the body").and_then(|()| reader.finish());
                if is_small {
                    return parse();
                }
                let call = Call::authorize(&self.engine.tenants, self.route.method, self.envelope)?;
                return call.tenant().await?.run(|_| parse()).await;
            }
            Input::Language { member, .. } => reader.bytes(member, &body),
            _ => refuse_body(&body)?,
        }
        reader.finish()
    }

    /// All of the request but its body.
    pub fn head(self) -> Result<Reader> {
        let mut reader = Reader::default();
        if let Some(member) = &self.route.in_path {
            reader.text(member, &self.path_value()?)?;
        }
        if let Some(member) = &self.route.idempotency_key
            && let Some(key) = self.parts.headers.get(IDEMPOTENCY_HEADER)
        {
            let key =
                str::from_utf8(key.as_bytes()).map_err(|_| Error::input("Idempotency-Key is not UTF-8"))?;
            reader.text(member, key)?;
        }
        match &self.route.input {
            Input::Parameters(shape) | Input::Upload(shape) => {
                drop(self.read_parameters(shape, &[], &mut reader)?)
            }
            _ => drop(self.parameters(&[""; 0])?),
        }
        Ok(reader)
    }

    pub fn path_value(self) -> Result<String> {
        decoded(self.route.capture(self.parts.uri.path()).unwrap_or_default())
    }

    /// Refuses a name that is unknown or repeated: ignoring `?atValidtime=` would answer another question.
    fn parameters(self, known: &[impl AsRef<str>]) -> Result<Vec<(String, String)>> {
        let mut pairs = Vec::<(String, String)>::new();
        for pair in self.parts.uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            let pair = pair.replace('+', " ");
            let (name, value) = pair.split_once('=').unwrap_or((&pair, ""));
            let name = decoded(name)?;
            if !known.iter().any(|known| known.as_ref() == name) {
                let guidance = match Vec::from_iter(known.iter().map(AsRef::as_ref)).join(", ").as_str() {
                    "" => "This call takes no parameters.".into(),
                    names => format!("The parameters here are {names}."),
                };
                return Err(
                    Error::input(format!("the parameter {} is unknown", quoted(&name))).guidance(guidance)
                );
            }
            if pairs.iter().any(|(earlier, _)| *earlier == name) {
                return Err(Error::input(format!("the parameter {} is repeated", quoted(&name))));
            }
            pairs.push((name, decoded(value)?));
        }
        Ok(pairs)
    }

    /// The times in the parameters, and the rest of the request.
    pub async fn coordinate(self, body: Body) -> Result<(Map<String, Value>, Reader)> {
        refuse_body(&body.whole().await?)?;
        let (Input::Coordinate(shape), mut reader) = (&self.route.input, Reader::default()) else {
            return Err(Error::internal("the route takes no coordinate"));
        };
        let times = self.read_parameters(shape, &COORDINATE_KEYS, &mut reader)?;
        Ok((times.into_iter().map(|(key, time)| (key, literal(&time))).collect(), reader))
    }

    /// Gives those that are among `others`.
    fn read_parameters(
        self,
        shape: &Shape,
        others: &[&str],
        reader: &mut Reader,
    ) -> Result<Vec<(String, String)>> {
        let known =
            others.iter().map(ToString::to_string).chain(shape.members.iter().flat_map(parameter_names));
        let mut pairs = self.parameters(&Vec::from_iter(known))?;
        let value = |name: &String| pairs.iter().find(|pair| pair.0 == *name).map(|pair| pair.1.as_str());
        for member in &shape.members {
            let read = match Vec::from_iter(parameter_names(member).iter().map(value))[..] {
                [Some(text)] => reader.text(member, text),
                [start, end] if start.or(end).is_some() => reader.span(member, start, end),
                _ if member.is_required => Err(Error::input("the parameter is missing")),
                _ => Ok(()),
            };
            read.map_err(|error| error.within(member.key))?;
        }
        pairs.retain(|(name, _)| others.contains(&name.as_str()));
        Ok(pairs)
    }
}

/// A span takes two, such as `validTime.start` and `validTime.end`.
pub fn parameter_names(member: &Member) -> Vec<String> {
    match member.kind {
        Kind::Span => vec![format!("{}.start", member.key), format!("{}.end", member.key)],
        _ => vec![member.key.into()],
    }
}

/// A span sent in the body of a DELETE must not be passed over.
fn refuse_body(body: &Bytes) -> Result<()> {
    match body.trim_ascii() {
        b"" | b"{}" => Ok(()),
        _ => {
            Err(Error::input("this call takes no body")
                .guidance("Give its options as parameters in the URL."))
        }
    }
}

fn decoded(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(String::from).map_err(|_| Error::input(format!("{} in the URL is not UTF-8", quoted(text))))
}
