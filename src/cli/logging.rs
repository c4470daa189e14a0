//! The server's log, on standard error: lines for people, or a JSON object a line.

use std::io::{self, IsTerminal, Write};

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, reload};

use crate::clock::Clock;
use crate::settings::{LogFormat, LogLevel, LogSettings};
use crate::time::format_micros;

/// Gives the function that changes the level.
pub fn start(settings: &LogSettings) -> Box<dyn Fn(LogLevel) + Send + Sync> {
    let lines = match settings.format {
        LogFormat::Json => JsonLines(Clock::system()).boxed(),
        LogFormat::Text => tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_ansi(io::stderr().is_terminal())
            .with_target(false)
            .log_internal_errors(false)
            .boxed(),
    };
    let (filter, handle) = reload::Layer::new(targets(settings.level));
    tracing_subscriber::registry().with(lines).with(filter).init();
    // It fails only once the log is gone.
    Box::new(move |level| _ = handle.reload(targets(level)))
}

fn targets(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Libraries may log headers, and so tokens, at their chattier levels.
    Targets::new().with_default(level.min(Level::WARN)).with_target("telha", level)
}

/// Each line has the time, the level, and the fields of the event and of the spans around it.
struct JsonLines(Clock);

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for JsonLines {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut line = Fields::default();
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            line.0.extend(span.extensions().get::<Fields>().into_iter().flat_map(|fields| fields.0.clone()));
        }
        event.record(&mut line);
        line.0.insert("time".into(), format_micros(self.0.now_micros()).into());
        line.0.insert("level".into(), event.metadata().level().as_str().to_lowercase().into());
        // One write, so that lines from several threads never mix.
        let _ = io::stderr().write_all(format!("{}\n", Value::Object(line.0)).as_bytes());
    }
}
