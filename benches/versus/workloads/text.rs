//! The best ten of 100,000 passages for two or three words, against a GIN index and `ts_rank`.
//!
//! Words are drawn by Zipf's law. A query leaves out the hundred commonest, which are PostgreSQL's stop
//! words in real text, and matches any of its words on both sides.

use fastrand::Rng;
use telha::client::Client;
use telha::contracts::v1::{QueryResponse, RecordInput};
use tokio_postgres::Row;

use super::search::{COLUMNS, HITS, Rows, our_numbers, their_numbers};
use super::{At, record_columns, visible, whole_answer};
use crate::load::History;
use crate::peer::Session;
use crate::race::Workload;
use crate::{Bench, Result, TENANT, data};

const PASSAGES: Rows = Rows { label: "Passage", id_prefix: 0x7e87 };
const VOCABULARY: f64 = 50_000.0;
const COMMONEST: f64 = 100.0;
const PURPOSE: u64 = 101;

pub struct Text;

/// A word no commoner than `least_rank`. It ends in a letter that no stemmer takes off.
fn word(random: &mut Rng, least_rank: f64) -> String {
    let mut rank = (least_rank * (VOCABULARY / least_rank).powf(random.f64())) as usize;
    let mut word = String::new();
    while rank > 0 {
        word.extend([b"bdfglmnprstv"[rank % 12], b"aeiou"[rank / 12 % 5]].map(char::from));
        rank /= 60;
    }
    word + "k"
}

fn passage(number: u64) -> Vec<String> {
    let random = &mut data::random(PURPOSE, number);
    (0..random.usize(40..120)).map(|_| word(random, 1.0)).collect()
}

fn properties(number: u64) -> Vec<u8> {
    format!(r#"{{"text":"{}."}}"#, passage(number).join(" ")).into()
}

impl Workload for Text {
    const TARGET: f64 = 2.0;
    // Only the ten best are read whole.
    const STATEMENTS: &[&str] = &[concat!(
        "SELECT ",
        record_columns!(),
        ", rank FROM (SELECT r.ctid AS place, ts_rank(r.words, query, 1) AS rank
             FROM passages r, to_tsquery('english', $3) query WHERE r.words @@ query AND ",
        visible!("r"),
        " ORDER BY rank DESC LIMIT 10) best JOIN passages r ON r.ctid = place ORDER BY rank DESC"
    )];
    const PLANS: &[&str] = &["SET enable_seqscan = off; SET max_parallel_workers_per_gather = 0"];
    type Question = Vec<String>;
    type Ours = (Vec<String>, QueryResponse);
    type Theirs = Vec<Row>;
    /// The two rank differently, so this is how many hits have one of the words.
    type Answer = usize;

    async fn prepare(bench: &Bench) -> Result<Self> {
        let client = bench.server.connect(TENANT).await?;
        let content = |number| RecordInput { properties_json: properties(number), ..Default::default() };
        PASSAGES.load_telha(&client, content).await?;
        let started = std::time::Instant::now();
        Self.telha(&client, &passage(0)).await?;
        eprintln!("Telha built its text index in {:.1?}", started.elapsed());
        if let Some(peer) = bench.peer() {
            let words = "words tsvector NOT NULL GENERATED ALWAYS AS (to_tsvector('english', properties->>'text')) STORED";
            peer.execute(&format!("CREATE TABLE passages ({COLUMNS}, {words}); ALTER TABLE passages ALTER words SET STORAGE PLAIN")).await?;
            let copy = "COPY passages (id, labels, properties) FROM STDIN (FORMAT binary)";
            PASSAGES.load_postgres(peer, copy, |number| (properties(number), None)).await?;
            peer.execute("CREATE INDEX ON passages USING gin (words) WITH (fastupdate = off)").await?;
            peer.execute("VACUUM (FREEZE, ANALYZE) passages").await?;
            peer.warm_up().await?;
        }
        Ok(Self)
    }

    fn question(&self, _: &History, random: &mut Rng, _: u64) -> Vec<String> {
        (0..random.usize(2..=3)).map(|_| word(random, COMMONEST)).collect()
    }

    async fn telha(&self, client: &Client, words: &Vec<String>) -> Result<Self::Ours> {
        let (label, text) = (PASSAGES.label, words.join(" "));
        let query = At::default()
            .query(format_args!(r#""find":"{label}","text":{{"query":"{text}"}},"limit":{HITS}"#));
        Ok((words.clone(), whole_answer(client, query).await?))
    }

    async fn postgres(&self, session: &Session, words: &Vec<String>) -> Result<Vec<Row>> {
        let [valid, tx] = At::default().parameters();
        session.run(0, &[&valid, &tx, &words.join(" | ")]).await
    }

    async fn answers(
        &self,
        (_, (words, ours)): (&Client, Self::Ours),
        (_, theirs): (&Session, Vec<Row>),
    ) -> Result<[usize; 2]> {
        let has_a_word = |number: &&u64| passage(**number).iter().any(|word| words.contains(word));
        match [our_numbers(&ours)?, their_numbers(&theirs)?]
            .map(|numbers| numbers.iter().filter(has_a_word).count())
        {
            [0, 0] => Err("both answers are empty".into()),
            counts => Ok(counts),
        }
    }
}
