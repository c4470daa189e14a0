//! Figures, as Markdown tables or as lines of JSON.

use serde_json::{Value, json};

use crate::measure::Round;

/// A small call that reaches this share of an empty call's rate has nothing left to gain.
const SHARE_OF_EMPTY_CALL: f64 = 0.85;

pub enum Figure {
    Race(Race),
    Duel(Duel),
    /// Something that must stay at or under a limit.
    Bound {
        what: String,
        measured: f64,
        limit: f64,
        unit: &'static str,
    },
}

pub struct Race {
    pub target: f64,
    pub telha: Round,
    pub postgres: Option<Round>,
    pub empty_call: Option<Round>,
    /// Telha's, then PostgreSQL's.
    pub connections: [usize; 2],
    /// For an approximate search: Telha's, then PostgreSQL's.
    pub recall: Option<(f64, Option<f64>)>,
}

/// Against a specialist. The rates are per second.
pub struct Duel {
    pub peer_name: &'static str,
    pub target: f64,
    pub telha: f64,
    pub peer: Option<f64>,
}

pub fn bound(what: impl Into<String>, measured: f64, limit: f64, unit: &'static str) -> Figure {
    Figure::Bound { what: what.into(), measured, limit, unit }
}

pub struct Report {
    as_json: bool,
    races: Vec<String>,
    duels: Vec<String>,
    bounds: Vec<String>,
}

impl Report {
    pub fn new(as_json: bool) -> Self {
        Self { as_json, races: Vec::new(), duels: Vec::new(), bounds: Vec::new() }
    }

    pub fn add(&mut self, name: &str, figure: Figure) {
        let (line, row, table) = match figure {
            Figure::Race(race) => (race.line(name), race.row(name), &mut self.races),
            Figure::Duel(duel) => (duel.line(name), duel.row(name), &mut self.duels),
            Figure::Bound { what, measured, limit, unit } => {
                let met = measured <= limit;
                let line = json!({
                    "workload": name, "what": what, "measured": measured, "limit": limit,
                    "unit": unit.trim(), "met": met,
                });
                let (measured, limit) = (figure_text(measured), figure_text(limit));
                let row = format!("| `{name}` | {what} | {measured}{unit} | {limit}{unit}{} |", verdict(met));
                (line, row, &mut self.bounds)
            }
        };
        if self.as_json {
            println!("{line}");
        } else {
            eprintln!("{row}");
            table.push(row);
        }
    }

    pub fn finish(self) {
        let races = "| Workload | Telha, per second | PostgreSQL, per second | Ratio | Target \
                     | p50, ms | p99, ms | Server CPU, µs | Client CPU, µs | Connections |\n\
                     |---|--:|--:|--:|---|--:|--:|--:|--:|--:|";
        let duels = "| Workload | Peer | Telha, per second | The peer, per second | Ratio | Target |\n|---|---|--:|--:|--:|---|";
        let bounds = "| Workload | Figure | Measured | At most |\n|---|---|--:|---|";
        for (header, rows) in [(races, self.races), (duels, self.duels), (bounds, self.bounds)] {
            if !rows.is_empty() {
                println!("\n{header}\n{}", rows.join("\n"));
            }
        }
    }
}

impl Race {
    fn ratio(&self) -> Option<f64> {
        self.postgres.map(|postgres| self.telha.per_second / postgres.per_second)
    }

    fn share_of_empty_call(&self) -> Option<f64> {
        self.empty_call.map(|empty| self.telha.per_second / empty.per_second)
    }

    fn is_met(&self) -> Option<bool> {
        let is_at_ceiling = self.share_of_empty_call().is_some_and(|share| share >= SHARE_OF_EMPTY_CALL);
        self.ratio().map(|ratio| ratio >= self.target || is_at_ceiling)
    }

    fn line(&self, name: &str) -> Value {
        let mut line = json!({
            "workload": name, "telha": self.telha.per_second,
            "postgres": self.postgres.map(|round| round.per_second),
            "ratio": self.ratio(), "target": self.target, "met": self.is_met(),
        });
        if let Some(empty) = self.empty_call {
            line["empty_call"] = empty.per_second.into();
        }
        if let Some((ours, theirs)) = self.recall {
            (line["recall"], line["postgres_recall"]) = (ours.into(), theirs.into());
        }
        let sides = [("", Some(self.telha)), ("postgres_", self.postgres)];
        for ((prefix, round), connections) in sides.into_iter().zip(self.connections) {
            let Some(round) = round else { continue };
            for (key, value) in [
                ("p50_ms", json!(round.p50_millis)),
                ("p99_ms", json!(round.p99_millis)),
                ("cpu_seconds", json!(round.server_cpu_micros / 1e6)),
                ("client_cpu_seconds", json!(round.client_cpu_micros / 1e6)),
                ("connections", json!(connections)),
            ] {
                line[format!("{prefix}{key}")] = value;
            }
        }
        line
    }

    fn row(&self, name: &str) -> String {
        let theirs = |figure: fn(Round) -> f64| self.postgres.map(figure).map_or("–".into(), figure_text);
        let pair =
            |figure: fn(Round) -> f64| format!("{} / {}", figure_text(figure(self.telha)), theirs(figure));
        let mut ratio = self.ratio().map_or("–".into(), |ratio| format!("{ratio:.2}×"));
        let mut target = format!("{}×", self.target);
        if let Some(share) = self.share_of_empty_call() {
            ratio += &format!(", {:.0}% of an empty call", share * 100.0);
            target += &format!(", or {:.0}%", SHARE_OF_EMPTY_CALL * 100.0);
        }
        if let Some((ours, Some(theirs))) = self.recall {
            ratio += &format!(", at recall {ours:.3} / {theirs:.3}");
        }
        let cells = [
            format!("`{name}`"),
            figure_text(self.telha.per_second),
            theirs(|round| round.per_second),
            ratio,
            target + self.is_met().map_or("", verdict),
            pair(|round| round.p50_millis),
            pair(|round| round.p99_millis),
            pair(|round| round.server_cpu_micros),
            pair(|round| round.client_cpu_micros),
            format!("{} / {}", self.connections[0], self.connections[1]),
        ];
        format!("| {} |", cells.join(" | "))
    }
}

impl Duel {
    fn ratio(&self) -> Option<f64> {
        self.peer.map(|peer| self.telha / peer)
    }

    fn is_met(&self) -> Option<bool> {
        self.ratio().map(|ratio| ratio >= self.target)
    }

    fn line(&self, name: &str) -> Value {
        json!({
            "workload": name, "telha": self.telha, "peer": self.peer, "peer_name": self.peer_name,
            "ratio": self.ratio(), "target": self.target, "met": self.is_met(),
        })
    }

    fn row(&self, name: &str) -> String {
        let Self { peer_name, target, .. } = self;
        let (telha, peer) = (figure_text(self.telha), self.peer.map_or("–".into(), figure_text));
        let ratio = self.ratio().map_or("–".into(), |ratio| format!("{ratio:.2}×"));
        let verdict = self.is_met().map_or("", verdict);
        format!("| `{name}` | {peer_name} | {telha} | {peer} | {ratio} | {target}×{verdict} |")
    }
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "" } else { ": **missed**" }
}

/// About three significant digits.
fn figure_text(figure: f64) -> String {
    match figure {
        10_000.0.. => format!("{:.1}k", figure / 1e3),
        _ if figure >= 100.0 || figure.fract() == 0.0 => format!("{figure:.0}"),
        10.0.. => format!("{figure:.1}"),
        _ => format!("{figure:.2}"),
    }
}
