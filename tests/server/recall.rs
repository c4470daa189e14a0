//! The approximate index, judged against every cosine worked out here.

use fastrand::Rng;
use serde_json::{Value, json};
use telha::contracts::v1::{IndexKind, RecordInput};

use crate::governing;
use crate::harness::Server;
use crate::searching::*;

const DIMENSIONS: usize = 16;
const QUESTIONS: usize = 20;

type Vectors = Vec<Vec<f32>>;

fn vectors(random: &mut Rng, count: usize, dimensions: usize) -> Vectors {
    (0..count).map(|_| (0..dimensions).map(|_| random.f32() - 0.5).collect()).collect()
}

fn items(vectors: &Vectors) -> impl Iterator<Item = RecordInput> {
    vectors.iter().enumerate().map(|(number, values)| item(number, json!({"number": number}), values))
}

impl Tenant {
    /// Loads the index, and waits until all of it is in the graph that is going to be.
    async fn linked(&self, dimensions: usize) {
        until("the graph", async || {
            let found = self.ask(with(near(&vec![1.0; dimensions]), json!({"limit": 1}))).await;
            let loose =
                plan(&found).split_once(", and ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
            loose.is_some_and(|loose: usize| loose < 328)
        })
        .await;
    }

    /// Checks recall@10 among `eligible`, and gives the last plan. A tie for tenth place counts.
    async fn check_recall(&self, eligible: &[Vec<f32>], targets: &Vectors, more: Value) -> String {
        let (mut found, mut last_plan, count) = (0, String::new(), eligible.len().min(10));
        for target in targets {
            let mut cosines: Vec<_> = eligible.iter().map(|values| cosine(values, target)).collect();
            let (_, tenth, _) =
                cosines.select_nth_unstable_by(count - 1, |left, right| right.total_cmp(left));
            let answer = self
                .ask(with(with(near(target), json!({"limit": 10, "withVectors": true})), more.clone()))
                .await;
            let names = std::collections::BTreeSet::from_iter(answer.records.iter().map(name));
            assert_eq!(names.len(), count, "{more}");
            for record in &answer.records {
                assert!(eligible.contains(&record.vectors[0].values), "{more}");
                found += usize::from(cosine(&record.vectors[0].values, target) >= *tenth);
            }
            last_plan = plan(&answer).into();
        }
        let recall = found as f64 / (count * targets.len()) as f64;
        println!("recall {recall:.3} with {more}: {last_plan}");
        assert!(recall >= 0.95);
        last_plan
    }
}

#[tokio::test]
async fn recall_holds_under_filters_copies_and_a_restart() {
    let (mut server, random) = (Server::start(), &mut Rng::with_seed(1));
    let tenant = Tenant::of(&server, "default").await;
    let (mut all, targets) = (vectors(random, 10_000, DIMENSIONS), vectors(random, QUESTIONS, DIMENSIONS));
    tenant.write(items(&all)).await;
    tenant.check_recall(&all, &targets[..2].into(), json!({})).await;
    tenant.linked(DIMENSIONS).await;
    assert!(tenant.check_recall(&all, &targets, json!({})).await.contains("graph"));

    // 50%, 1%, the ten of ten thousand, and 0.01%.
    let first = |count: usize| json!({"find": "Item", "where": {"number": {"$lt": count}}});
    assert!(tenant.check_recall(&all[..5_000], &targets, first(5_000)).await.contains("graph"));
    for count in [100, 10, 1] {
        tenant.check_recall(&all[..count], &targets[..4].into(), first(count)).await;
    }
    tenant.index(IndexKind::Value, &["number"]).await;
    assert!(tenant.check_recall(&all[..100], &targets, first(100)).await.contains("exact"));

    let copy = targets[0].clone();
    tenant.write((0..1_000).map(|number| item(format!("copy {number}"), json!({}), &copy))).await;
    all.extend(std::iter::repeat_n(copy.clone(), 1_000));
    assert!(tenant.check_recall(&all, &targets, json!({})).await.contains("graph"));
    let copies = tenant.names(with(near(&copy), json!({"limit": 1_000}))).await;
    assert_eq!(copies.iter().filter(|name| name.starts_with("copy")).count(), 1_000);

    until("the index to be saved", async || server.log().contains("saved a search index")).await;
    server.restart();
    let tenant = Tenant::of(&server, "default").await;
    tenant.write([item("newest", json!({}), &targets[1])]).await;
    all.push(targets[1].clone());
    let at_once = tenant.ask(with(near(&targets[1]), json!({"limit": 1}))).await;
    assert!(
        name(&at_once.records[0]) == "newest" && plan(&at_once).contains("graph of 9"),
        "{}",
        plan(&at_once)
    );
    tenant.check_recall(&all, &targets, json!({})).await;
}

#[tokio::test]
async fn recall_holds_now_and_in_the_past_after_every_vector_is_replaced_five_times() {
    let (server, random) = (Server::start(), &mut Rng::with_seed(2));
    let tenant = Tenant::of(&server, "default").await;
    let (mut generations, targets) = (Vec::new(), vectors(random, QUESTIONS, DIMENSIONS));
    for start in 2020..2026 {
        let generation = vectors(random, 3_000, DIMENSIONS);
        let tx = tenant
            .write(items(&generation).map(|item| RecordInput { valid_time: during(start, None), ..item }))
            .await;
        generations.push((generation, start, tx));
    }
    tenant.linked(DIMENSIONS).await;
    assert!(tenant.check_recall(&generations[5].0, &targets, json!({})).await.contains("graph"));
    for (generation, start, tx) in [&generations[0], &generations[3]] {
        for at in [json!({"atValidTime": year(*start)}), json!({"atTxTime": tx})] {
            assert!(tenant.check_recall(generation, &targets, at).await.contains("graph"));
        }
    }

    // The ten nearest move a little, a hundred times each.
    let (latest, target) = (&mut generations[5].0, &targets[0]);
    let nearest = tenant.names(with(near(target), json!({"limit": 10}))).await;
    for _ in 0..100 {
        let moved = nearest.iter().map(|name| {
            let values = &mut latest[name.parse::<usize>().unwrap()];
            *values = target.iter().map(|value| value + (random.f32() - 0.5) / 10.0).collect();
            item(name, json!({}), values)
        });
        tenant.write(moved).await;
    }
    tenant.linked(DIMENSIONS).await;
    let found = tenant.names(with(near(target), json!({"limit": 10}))).await;
    assert!(nearest.iter().all(|name| found.contains(name)), "{found:?}");
    tenant.check_recall(latest, &targets, json!({})).await;
}

#[tokio::test]
async fn vectors_that_no_graph_can_help_with_are_all_compared() {
    let (server, random) = (Server::start(), &mut Rng::with_seed(3));
    let tenant = Tenant::of(&server, "default").await;
    let (all, targets) = (vectors(random, 4_500, 128), vectors(random, 5, 128));
    tenant.write(items(&all)).await;
    tenant.ask(near(&targets[0])).await;
    until("the index to be saved", async || server.log().contains("saved a search index")).await;
    assert!(tenant.check_recall(&all, &targets, json!({})).await.contains("all 4500 compared"));
}

#[tokio::test]
async fn topics_that_lie_far_apart_and_arrive_one_after_another_are_all_reached() {
    let (server, random) = (Server::start(), &mut Rng::with_seed(4));
    let tenant = Tenant::of(&server, "default").await;
    let topics = vectors(random, 120, 96);
    let mut about = |topic: &Vec<f32>| -> Vec<f32> {
        topic.iter().map(|value| value + (random.f32() - 0.5) / 3.0).collect()
    };
    let all: Vectors = topics.iter().flat_map(|topic| [topic; 80]).map(&mut about).collect();
    // The last topics are too few for the graph to be measured again.
    let early = 105 * 80;
    tenant.write(items(&all).take(early)).await;
    tenant.linked(96).await;
    tenant.write(items(&all).skip(early)).await;
    tenant.linked(96).await;
    for topics in [&topics[..30], &topics[105..]] {
        let targets = topics.iter().map(&mut about).collect();
        assert!(tenant.check_recall(&all, &targets, json!({})).await.contains("graph"));
    }
}

#[tokio::test]
async fn the_graph_is_mended_around_erased_records() {
    let (mut server, random) = (Server::start(), &mut Rng::with_seed(5));
    let (mut all, saves) = (vectors(random, 6_000, DIMENSIONS), |server: &Server| {
        server.log().matches("saved a search index").count()
    });
    Tenant::of(&server, "default").await.write(items(&all)).await;
    Tenant::of(&server, "default").await.linked(DIMENSIONS).await;
    until("the index to be saved", async || saves(&server) > 0).await;
    // A few leave holes to mend, and many a graph to make anew. A restart ends the pause between saves.
    for count in [20, 300] {
        server.restart();
        let (eraser, saves_before) = (governing::Tenant::of(&server, "default").await, saves(&server));
        let erased = all.split_off(all.len() - count);
        for number in all.len()..all.len() + count {
            eraser.erase(&format!("Item/{number}")).await;
        }
        let (tenant, targets) = (Tenant::of(&server, "default").await, erased[..QUESTIONS].to_vec());
        tenant.check_recall(&all, &targets, json!({})).await;
        until("the index to be purged", async || saves(&server) > saves_before).await;
        tenant.check_recall(&all, &targets, json!({})).await;
        tenant.linked(DIMENSIONS).await;
        assert!(tenant.check_recall(&all, &targets, json!({})).await.contains("graph"));
    }
}

#[tokio::test]
async fn a_few_vectors_are_ranked_exactly_even_if_rounding_hides_their_small_values() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let padded = |start: [f32; 2], rest: f32| [&start[..], &[rest; 98]].concat();
    let items = [("spread", padded([127.0, 0.4], 0.4)), ("peaked", padded([127.0, 20.0], 0.0))];
    tenant.write(items.iter().map(|(name, values)| item(name, json!({}), values))).await;
    assert_eq!(tenant.names(with(near(&padded([0.0, 1.0], 1.0)), json!({"limit": 1}))).await, ["spread"]);
}
