//! A client for OpenAI's embeddings API, which Ollama, vLLM and llama.cpp speak too.
//!
//! Nothing that the endpoint says is passed on but its status: error bodies can quote the key or the text.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use http::{HeaderValue, StatusCode, Uri, header};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use telha_contracts::Reason;
use ureq::Agent;
use ureq::tls::{Certificate, TlsConfig};

use crate::error::{Error, Result};
use crate::graph::vectors;
use crate::interrupt::Interrupt;
use crate::limits;
use crate::settings::{EmbeddingSettings, read_text};

/// With each cut to [`limits::SEARCH_TEXT_BYTES`], this is within the API's 300,000 tokens a request.
pub const TEXTS_PER_CALL: usize = 32;
/// A text that is refused even at this length is given up.
const SHORTEST_CUT_BYTES: usize = 128;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const PAUSE_STEP: Duration = Duration::from_millis(50);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const RESPONSE_BYTES: u64 = 16 << 20;

/// How long a caller can wait.
#[derive(Clone, Copy)]
pub struct Patience {
    tries: u32,
    longest_pause: Duration,
    timeout: Duration,
}

impl Patience {
    pub const QUERY: Self =
        Self { tries: 2, longest_pause: Duration::from_secs(2), timeout: Duration::from_secs(30) };
    pub const JOB: Self = Self { tries: 5, longest_pause: LONGEST_PAUSE, timeout: Duration::from_secs(300) };
}

pub struct Endpoint {
    agent: Agent,
    url: Uri,
    pub model: String,
    key_file: Option<PathBuf>,
    /// A `Retry-After` holds for all of this server's calls.
    quiet_until: Mutex<Instant>,
}

enum Reply {
    Vectors(Vec<Vec<f32>>),
    /// Because of what was sent.
    Refused(StatusCode),
    TryAgain(Error),
}

fn unavailable(what: impl std::fmt::Display) -> Error {
    Error::new(Reason::CapabilityUnavailable, format!("the embedding endpoint {what}"))
}

fn misconfigured(status: StatusCode) -> Error {
    unavailable(format_args!("answered {status}")).guidance(
        "The server's operator should check embedding.url, embedding.model and embedding.api_key_file.",
    )
}

impl Endpoint {
    pub fn new(settings: &EmbeddingSettings) -> Result<Option<Self>> {
        let (Some(url), Some(model)) = (&settings.url, &settings.model) else { return Ok(None) };
        let (address, query) = url.0.split_at(url.0.find('?').unwrap_or(url.0.len()));
        let base = address.trim_end_matches('/').trim_end_matches("/embeddings");
        let url = (format!("{base}/embeddings{query}").parse::<Uri>().ok())
            .filter(|url| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some())
            .ok_or_else(|| {
                Error::input("embedding.url is not an http or https URL, such as https://api.openai.com/v1")
            })?;

        let roots = if url.scheme_str() == Some("https") {
            rustls_native_certs::load_native_certs().certs
        } else {
            Vec::new()
        };
        #[allow(deprecated, reason = "the other provider needs a far larger C build")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(roots.iter().map(|root| Certificate::from_der(root).to_owned()).into())
            .unversioned_rustls_crypto_provider(provider.into());
        let is_local = matches!(url.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
        let agent = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT));
        let endpoint = Self {
            agent: agent.build().new_agent(),
            url,
            model: model.clone(),
            key_file: settings.api_key_file.clone(),
            quiet_until: Mutex::new(Instant::now()),
        };
        endpoint.authorization().map(|_| Some(endpoint))
    }

    /// Read for each call, so that the key can change with no restart.
    fn authorization(&self) -> Result<Option<HeaderValue>> {
        let Some(path) = &self.key_file else { return Ok(None) };
        let mut value = HeaderValue::try_from(format!("Bearer {}", read_text(path)?.trim()))
            .map_err(|_| Error::input("embedding.api_key_file must hold the key alone, on one line"))?;
        value.set_sensitive(true);
        Ok(Some(value))
    }

    /// A vector for each text, or `None` for one that the endpoint will not take. A text that is too
    /// long for the model is cut.
    pub fn embed(
        &self,
        texts: &[String],
        patience: Patience,
        interrupt: &Interrupt,
    ) -> Result<Vec<Option<Vec<f32>>>> {
        let call = |texts: &[&str]| self.call(texts, patience, interrupt);
        let texts: Vec<_> =
            texts.iter().map(|text| &text[..text.floor_char_boundary(limits::SEARCH_TEXT_BYTES)]).collect();
        if let Ok(vectors) = call(&texts)? {
            return Ok(vectors.into_iter().map(Some).collect());
        }
        // An endpoint that refuses everything must not make every text be given up.
        call(&["text"])?.map_err(misconfigured)?;
        let alone = |mut text: &str| loop {
            match call(&[text])? {
                Ok(mut vectors) => return Ok(vectors.pop()),
                Err(_) if text.len() <= SHORTEST_CUT_BYTES => return Ok(None),
                Err(_) => text = &text[..text.floor_char_boundary(text.len() / 2)],
            }
        };
        texts.into_iter().map(alone).collect()
    }

    fn call(
        &self,
        texts: &[&str],
        patience: Patience,
        interrupt: &Interrupt,
    ) -> Result<Result<Vec<Vec<f32>>, StatusCode>> {
        let (mut backoff_until, mut tries) = (Instant::now(), 0);
        loop {
            while let pause =
                backoff_until.max(*self.quiet_until.lock()).saturating_duration_since(Instant::now())
                && !pause.is_zero()
            {
                if pause > patience.longest_pause {
                    return Err(unavailable(format_args!(
                        "has asked for a pause of {} more seconds",
                        pause.as_secs() + 1
                    )));
                }
                interrupt.check()?;
                std::thread::sleep(pause.min(PAUSE_STEP));
            }
            interrupt.check()?;
            match self.post(texts, patience.timeout)? {
                Reply::Vectors(vectors) => return Ok(Ok(vectors)),
                Reply::Refused(status) => return Ok(Err(status)),
                Reply::TryAgain(error) if tries + 1 == patience.tries => return Err(error),
                Reply::TryAgain(_) => backoff_until = Instant::now() + FIRST_BACKOFF * (1 << tries),
            }
            tries += 1;
        }
    }

    fn post(&self, texts: &[&str], timeout: Duration) -> Result<Reply> {
        let mut request = self.agent.post(&self.url).content_type("application/json");
        let unreadable = |error: Error| {
            tracing::error!(%error, "cannot read the embedding key");
            unavailable("cannot be called without its key")
        };
        if let Some(authorization) = self.authorization().map_err(unreadable)? {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let body = json!({"model": self.model, "input": texts}).to_string();
        let exchange =
            request.config().timeout_global(Some(timeout)).build().send(body).and_then(|mut response| {
                let body = response.body_mut().with_config().limit(RESPONSE_BYTES).read_to_vec()?;
                Ok((response, body))
            });
        let (response, body) = match exchange {
            Ok(exchange) => exchange,
            Err(error) => {
                return Ok(Reply::TryAgain(unavailable(format_args!(
                    "cannot be reached: {}",
                    cause(&error)
                ))));
            }
        };
        match response.status().as_u16() {
            200 => read_vectors(&body, texts.len()).map(Reply::Vectors),
            400 | 413 | 422 => Ok(Reply::Refused(response.status())),
            408 | 409 | 429 | 500.. => {
                let pause =
                    response.headers().get(header::RETRY_AFTER).and_then(|value| pause(value.to_str().ok()?));
                let mut quiet_until = self.quiet_until.lock();
                *quiet_until =
                    (*quiet_until).max(Instant::now() + pause.unwrap_or_default().min(LONGEST_PAUSE));
                Ok(Reply::TryAgain(unavailable(format_args!("answered {}", response.status()))))
            }
            _ => Err(misconfigured(response.status())),
        }
    }
}

/// Some of the library's messages quote the URL.
fn cause(error: &ureq::Error) -> String {
    match error {
        ureq::Error::Io(error) => error.to_string(),
        ureq::Error::Rustls(error) => error.to_string(),
        ureq::Error::Timeout(_) | ureq::Error::HostNotFound | ureq::Error::ConnectionFailed => {
            error.to_string()
        }
        _ => "the exchange failed".to_owned(),
    }
}

/// `Retry-After` is a number of seconds, or a date.
fn pause(retry_after: &str) -> Option<Duration> {
    let until = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(retry_after).ok();
    let from_now =
        || Some((until()?.as_microsecond() - crate::clock::Clock::system().now_micros()) as f64 / 1e6);
    Duration::try_from_secs_f64(retry_after.trim().parse().ok().or_else(from_now)?).ok()
}

fn read_vectors(body: &[u8], count: usize) -> Result<Vec<Vec<f32>>> {
    #[derive(Deserialize)]
    struct Response {
        data: Vec<Item>,
    }
    #[derive(Deserialize)]
    struct Item {
        #[serde(default)]
        index: usize,
        embedding: Vec<f32>,
    }
    let Response { mut data } =
        serde_json::from_slice(body).map_err(|_| unavailable("did not answer with embeddings"))?;
    if data.len() != count {
        return Err(unavailable(format_args!("gave {} vectors for {count} texts", data.len())));
    }
    data.sort_by_key(|item| item.index);
    let check = |item: Item| vectors::check(&item.embedding).map(|()| item.embedding);
    data.into_iter()
        .map(check)
        .collect::<Result<_>>()
        .map_err(|error| unavailable(format_args!("gave a bad vector: {error}")))
}
