//! The nearest ten of 100,000 vectors of 384 dimensions, against pgvector's HNSW.
//!
//! Like embeddings, the vectors cluster by topic and vary along far fewer directions than they have.
//! PostgreSQL indexes them at half precision, and searches as narrowly as the recall allows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use telha::client::Client;
use telha::contracts::v1::{NamedVector, QueryResponse, RecordInput};
use tokio_postgres::Row;

use super::search::{COLUMNS, HITS, ROWS, Rows, our_numbers, their_numbers};
use super::{At, record_columns, visible, whole_answer};
use crate::load::History;
use crate::peer::{Column, Peer, Session};
use crate::race::{Workload, run_race};
use crate::report::{Figure, bound};
use crate::{Bench, Result, TENANT, data, process};

const ITEMS: Rows = Rows { label: "Item", id_prefix: 0x7ec7 };
const DIMENSIONS: usize = 384;
const DIRECTIONS: u64 = 32;
const TOPICS: u64 = 200;
const PURPOSE: u64 = 102;
const RECALL_QUESTIONS: usize = 200;
/// Different questions that the timed rounds draw from. Making one costs as much as a tenth of a search.
const TIMED_QUESTIONS: usize = 10_000;
const LEAST_RECALL: f64 = 0.95;

pub struct Vector {
    /// Each as JSON, and in pgvector's binary form.
    questions: Vec<(String, Vec<u8>)>,
}

struct Space {
    directions: Vec<Vec<f32>>,
}

/// Near enough to a normal distribution.
fn normal(random: &mut Rng) -> f32 {
    (random.f32() + random.f32() + random.f32() - 1.5) * 2.0
}

impl Space {
    fn new() -> Self {
        let random = &mut data::random(PURPOSE, u64::MAX);
        Self {
            directions: (0..DIRECTIONS).map(|_| (0..DIMENSIONS).map(|_| normal(random)).collect()).collect(),
        }
    }

    /// Of length one.
    fn vector(&self, number: u64) -> Vec<f32> {
        let random = &mut data::random(PURPOSE, number);
        let topic = &mut data::random(PURPOSE + 1, random.u64(..TOPICS));
        let mut values: Vec<_> = (0..DIMENSIONS).map(|_| 1.5 * normal(random)).collect();
        for direction in &self.directions {
            let weight = 0.7 * normal(topic) + normal(random);
            values.iter_mut().zip(direction).for_each(|(value, part)| *value += weight * part);
        }
        let length = dot(&values, &values).sqrt();
        values.into_iter().map(|value| value / length).collect()
    }
}

fn dot(left: &[f32], right: &[f32]) -> f32 {
    let mut sums = [0.0; 16];
    for (left, right) in left.as_chunks::<16>().0.iter().zip(right.as_chunks::<16>().0) {
        (0..16).for_each(|lane| sums[lane] += left[lane] * right[lane]);
    }
    sums.iter().sum()
}

fn binary(values: &[f32]) -> Vec<u8> {
    [(values.len() as u32) << 16]
        .into_iter()
        .chain(values.iter().map(|value| value.to_bits()))
        .flat_map(u32::to_be_bytes)
        .collect()
}

fn nearest(stored: &[Vec<f32>], target: &[f32]) -> Vec<u64> {
    let mut all: Vec<_> = (0..).zip(stored).map(|(number, values)| (number, dot(values, target))).collect();
    all.select_nth_unstable_by(HITS, |left, right| right.1.total_cmp(&left.1))
        .0
        .iter()
        .map(|(number, _)| *number)
        .collect()
}

async fn recall(truths: &[Vec<u64>], ask: impl AsyncFn(usize) -> Result<Vec<u64>>) -> Result<f64> {
    let mut found = 0;
    for (question, truth) in truths.iter().enumerate() {
        found += ask(question).await?.iter().filter(|number| truth.contains(number)).count();
    }
    Ok(found as f64 / (truths.len() * HITS) as f64)
}

impl Workload for Vector {
    const TARGET: f64 = 4.0;
    const CALLERS: usize = 1;
    // The vectors have length one, so the inner product, which is cheaper, gives the cosine.
    const STATEMENTS: &[&str] = &[concat!(
        "SELECT ",
        record_columns!(),
        ", r.embedding <#> $3::vector::halfvec(384) AS distance FROM items r WHERE ",
        visible!("r"),
        " ORDER BY distance LIMIT 10"
    )];
    const PLANS: &[&str] = &["SET enable_seqscan = off; SET hnsw.iterative_scan = strict_order"];
    type Question = usize;
    type Ours = QueryResponse;
    type Theirs = Vec<Row>;
    /// Both are approximate, so this is the number of hits. Recall is measured apart.
    type Answer = usize;

    async fn prepare(_: &Bench) -> Result<Self> {
        let space = Space::new();
        let forms = |values: Vec<f32>| Ok((serde_json::to_string(&values)?, binary(&values)));
        Ok(Self {
            questions: (ROWS..)
                .take(TIMED_QUESTIONS)
                .map(|number| forms(space.vector(number)))
                .collect::<Result<_>>()?,
        })
    }

    fn question(&self, _: &History, _: &mut Rng, number: u64) -> usize {
        number as usize % self.questions.len()
    }

    async fn telha(&self, client: &Client, question: &usize) -> Result<QueryResponse> {
        let (label, near) = (ITEMS.label, &self.questions[*question].0);
        let members =
            format!(r#""find":"{label}","vector":{{"name":"embedding","near":{near}}},"limit":{HITS}"#);
        let query = At::default().query(format_args!("{members}"));
        whole_answer(client, query).await
    }

    async fn postgres(&self, session: &Session, question: &usize) -> Result<Vec<Row>> {
        let [valid, tx] = At::default().parameters();
        session.run(0, &[&valid, &tx, &Column::Binary(&self.questions[*question].1)]).await
    }

    async fn answers(
        &self,
        ours: (&Client, QueryResponse),
        theirs: (&Session, Vec<Row>),
    ) -> Result<[usize; 2]> {
        Ok([ours.1.records.len(), theirs.1.len()])
    }
}

/// Seconds on the clock, and seconds of the servers' CPU time.
async fn timed(bench: &Bench, work: impl Future<Output = Result<()>>) -> Result<[f64; 2]> {
    let servers = bench.pids(&bench.server)?;
    let (cpu_before, started) = (process::settle(&servers).await, Instant::now());
    work.await?;
    Ok([started.elapsed().as_secs_f64(), process::settle(&servers).await - cpu_before])
}

impl Vector {
    /// The first search starts the build, and the plan says how many vectors are outside the graph.
    async fn build_telha(&self, client: &Client) -> Result<()> {
        const LEFT_OUTSIDE: u64 = 328;
        loop {
            let plan = self.telha(client, &0).await?.stats.unwrap_or_default().plan;
            let outside =
                plan.split_once(", and ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
            if outside.is_some_and(|outside: u64| outside < LEFT_OUTSIDE) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// The narrowest search that is good enough, and its recall.
    async fn tune_postgres(&self, peer: &Peer, truths: &[Vec<u64>]) -> Result<(String, f64)> {
        for breadth in std::iter::successors(Some(HITS), |breadth| Some(breadth + breadth / 8))
            .take_while(|breadth| *breadth <= 1_000)
        {
            let settings = format!("{}; SET hnsw.ef_search = {breadth}", Self::PLANS[0]);
            let session = peer.sessions(1, &settings, Self::STATEMENTS).await?.remove(0);
            let recall =
                recall(truths, async |question| their_numbers(&self.postgres(&session, &question).await?))
                    .await?;
            if recall >= LEAST_RECALL {
                eprintln!("pgvector has recall {recall:.3} at ef_search {breadth}");
                return Ok((settings, recall));
            }
        }
        Err("pgvector does not reach the recall".into())
    }
}

pub async fn vector(bench: &Bench) -> Result<Vec<Figure>> {
    let (space, workload) = (Space::new(), Arc::new(Vector::prepare(bench).await?));
    let stored: Vec<_> = (0..ROWS).map(|number| space.vector(number)).collect();
    let truths: Vec<_> =
        (ROWS..).take(RECALL_QUESTIONS).map(|number| nearest(&stored, &space.vector(number))).collect();
    let properties = |number| format!(r#"{{"number":{number}}}"#).into_bytes();

    let client = bench.server.connect(TENANT).await?;
    let content = |number| RecordInput {
        properties_json: properties(number),
        vectors: vec![NamedVector { name: "embedding".into(), values: stored[number as usize].clone() }],
        ..Default::default()
    };
    ITEMS.load_telha(&client, content).await?;
    let [seconds, cpu_seconds] = timed(bench, workload.build_telha(&client)).await?;
    let our_recall =
        recall(&truths, async |question| our_numbers(&workload.telha(&client, &question).await?)).await?;
    let plan = workload.telha(&client, &0).await?.stats.unwrap_or_default().plan;
    eprintln!(
        "Telha built its graph in {seconds:.1} s ({cpu_seconds:.1} s of CPU), with recall {our_recall:.3}: {plan}"
    );

    let mut figures =
        vec![bound("Share of the nearest ten that is missed", 1.0 - our_recall, 1.0 - LEAST_RECALL, "")];
    let (mut settings, mut their_recall) = (String::new(), None);
    if let Some(peer) = bench.peer() {
        peer.execute(&format!(
            "CREATE EXTENSION vector; CREATE TABLE loaded ({COLUMNS}, embedding vector(384) NOT NULL)"
        ))
        .await?;
        let copy = "COPY loaded (id, labels, properties, embedding) FROM STDIN (FORMAT binary)";
        ITEMS
            .load_postgres(peer, copy, |number| (properties(number), Some(binary(&stored[number as usize]))))
            .await?;
        peer.execute("ALTER TABLE loaded RENAME TO items; ALTER TABLE items ALTER embedding TYPE halfvec(384), ALTER embedding SET STORAGE PLAIN").await?;
        peer.execute("VACUUM (FREEZE, ANALYZE) items").await?;
        let [their_seconds, their_cpu_seconds] =
            timed(bench, peer.execute("CREATE INDEX ON items USING hnsw (embedding halfvec_ip_ops)")).await?;
        peer.warm_up().await?;
        figures.push(bound(
            "Building the graph, against half of pgvector's time",
            seconds,
            their_seconds / 2.0,
            " s",
        ));
        figures.push(bound("The same in CPU time", cpu_seconds, their_cpu_seconds / 2.0, " s"));
        let (tuned, recall) = workload.tune_postgres(peer, &truths).await?;
        (settings, their_recall) = (tuned, Some(recall));
    }
    let mut race = run_race(bench, workload, &[&settings]).await?;
    race.recall = Some((our_recall, their_recall));
    figures.insert(0, Figure::Race(race));
    Ok(figures)
}
