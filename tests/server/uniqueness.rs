//! Unique indexes, on every write path.

use futures_util::future;
use serde_json::{Value, json};
use telha::contracts::Reason;
use telha::contracts::v1::*;
use telha::graph::Id;

use crate::governing::{Tenant, bytes, input};
use crate::harness::Server;
use crate::patching::{months, patch, since};
use crate::working::{parsed, reason};

fn on(fields: &[&str]) -> CreateIndexRequest {
    let fields = fields.iter().map(|field| field.to_string()).collect();
    CreateIndexRequest { label: "Person".into(), fields, unique: true, ..Default::default() }
}

async fn with_unique(server: &Server, name: &str, fields: &[&str]) -> Tenant {
    let tenant = Tenant::of(server, name).await;
    let index = tenant.admin.call(on(fields)).await.unwrap().index.unwrap();
    assert!(index.unique && index.ready);
    tenant
}

fn email(text: &str) -> Value {
    json!({"email": text})
}

fn uuid(name: &str) -> String {
    Id::named(name).text()
}

fn people(count: usize, email: impl Fn(usize) -> usize) -> String {
    (0..count).fold("key,email\n".into(), |csv, row| csv + &format!("p{row},e{}\n", email(row)))
}

#[tokio::test]
async fn a_value_has_one_holder_at_a_time_and_can_pass_to_another() {
    let server = Server::start();
    let tenant = with_unique(&server, "default", &["email"]).await;
    tenant.write(vec![since("Person/ana", 1, email("a")), since("Person/bo", 1, email("b"))]).await.unwrap();
    let refusal = tenant.create("Person/cy", email("a")).await.unwrap_err();
    assert_eq!(refusal.reason(), Reason::UniqueViolation);
    assert!(refusal.to_string().contains(&format!("{} and \"Person/cy\"", uuid("Person/ana"))), "{refusal}");
    let twins = vec![input("Person/cy", email("c")), input("Person/di", email("c"))];
    assert_eq!(reason(tenant.write(twins).await), Reason::UniqueViolation);
    assert_eq!(
        reason(tenant.create("Person/cy", json!({"email": ["z", "a"]})).await),
        Reason::UniqueViolation
    );
    let lacking = [json!({}), json!({"email": null}), json!({"email": []}), json!({"email": [null]})];
    let lacking = lacking.iter().cycle().take(8).enumerate();
    tenant
        .write(lacking.map(|(number, one)| input(&format!("Person/{number}"), one.clone())).collect())
        .await
        .unwrap();
    tenant.create("Pet/rex", email("a")).await.unwrap();
    let labels = vec!["Pet".into(), "Person".into()];
    let relabel = UpdateRecordRequest { labels, valid_time: None, ..patch("Pet/rex", 1, json!({})) };
    assert_eq!(reason(tenant.app.0.call(relabel).await), Reason::UniqueViolation);
    Tenant::of(&server, "other").await.create("Person/cy", email("a")).await.unwrap();

    let updates = vec![patch("Person/bo", 6, email("a")), patch("Person/ana", 6, email("b"))];
    assert_eq!(reason(tenant.app.0.call(updates[0].clone()).await), Reason::UniqueViolation);
    tenant.app.0.call(BatchWriteRequest { updates, ..Default::default() }).await.unwrap();
    let delete =
        DeleteRecordRequest { id: "Person/bo".into(), valid_time: months(9, None), ..Default::default() };
    tenant.app.0.call(delete).await.unwrap();
    assert_eq!(reason(tenant.write(vec![since("Person/cy", 8, email("a"))]).await), Reason::UniqueViolation);
    tenant.write(vec![since("Person/cy", 9, email("a"))]).await.unwrap();

    // It goes beneath what is known now, and so shows only at an earlier source time.
    let source_record_time = months(1, None).map(|span| span.start);
    tenant
        .write(vec![RecordInput { source_record_time, ..since("Person/cy", 9, email("b")) }])
        .await
        .unwrap();
}

#[tokio::test]
async fn several_fields_count_together_and_compare_as_in_a_filter() {
    let server = Server::start();
    let tenant = with_unique(&server, "default", &["n", "at.time"]).await;
    let pair = |n: Value, time: &str| json!({"n": n, "at": {"time": time}});
    tenant.create("Person/1", pair(json!(1), "2024-03-05T08:00:00Z")).await.unwrap();
    tenant.create("Person/2", pair(json!(2), "2024-03-05T08:00:00Z")).await.unwrap();
    let same = tenant.create("Person/3", pair(json!(1.0), "2024-03-05T09:00:00+01:00")).await;
    assert_eq!(reason(same), Reason::UniqueViolation);
    tenant.write(vec![input("Person/3", json!({"n": 1})), input("Person/4", json!({"n": 1}))]).await.unwrap();
    let long = Vec::from_iter(100..140);
    assert_eq!(
        reason(tenant.create("Person/5", json!({"n": long, "at": {"time": long}})).await),
        Reason::LimitExceeded
    );

    let text = CreateIndexRequest { kind: IndexKind::Text.into(), ..on(&["n"]) };
    assert_eq!(reason(tenant.admin.call(text).await), Reason::InputInvalid);
    let plain = CreateIndexRequest { unique: false, ..on(&["n", "at.time"]) };
    assert_eq!(reason(tenant.admin.call(plain).await), Reason::AlreadyExists);
}

#[tokio::test]
async fn building_over_duplicates_fails_lists_them_and_leaves_no_index() {
    let mut server = Server::start();
    // The first is built within the call, and the second by a job.
    for count in [5, 6_000] {
        let name = format!("t{count}");
        let tenant = Tenant::of(&server, &name).await;
        let person =
            |row: usize| since(&format!("Person/{row}"), 1, email(&format!("e{}", row % (count - 2))));
        tenant.write((0..count).map(person).collect()).await.unwrap();
        let create =
            || server.cli(&["schema", "index", "create", "Person", "email", "--unique", "--tenant", &name]);
        let refused = create();
        assert_eq!(refused.code, 5, "{refused:?}");
        for row in [0, 1] {
            let pair = [row, row + count - 2].map(|row| uuid(&format!("Person/{row}"))).join(" and ");
            assert!(
                refused.stderr.contains(&pair) && refused.stderr.contains("unique_violation"),
                "{refused:?}"
            );
        }
        assert_eq!(tenant.admin.call(ListIndexesRequest::default()).await.unwrap().indexes, []);

        for row in [0, 1] {
            tenant.app.0.call(patch(&format!("Person/{row}"), 1, email(&format!("own{row}")))).await.unwrap();
        }
        assert!(create().success().contains("unique"));
        assert_eq!(reason(tenant.create("Person/new", email("e2")).await), Reason::UniqueViolation);
        tenant.settle().await;
    }
    server.stop().await;
    server.offline(&["verify"]).success();
}

#[tokio::test]
async fn a_load_or_a_migration_that_would_make_duplicates_fails_whole() {
    let server = Server::start();
    // The first is published in one commit, and the second is staged.
    for count in [4, 4_500] {
        let tenant = with_unique(&server, &format!("t{count}"), &["email"]).await;
        let job = tenant.load("people", &people(count, |row| row % (count - 1)), json!({})).await;
        let last = format!("{} (line {})", uuid(&format!("Person/p{}", count - 1)), count + 1);
        assert!(job.state() == JobState::Failed && job.failure_reason.contains(&last), "{job:?}");
        assert_eq!(tenant.usage().await.0, 0);

        tenant.stats(&tenant.load("people", &people(count, |row| row), json!({})).await.id).await;
        let reversed = tenant.load("people", &people(count, |row| count - 1 - row), json!({})).await;
        assert_eq!(tenant.stats(&reversed.id).await["changed"], count);

        tenant.create("Person/new", json!({"mail": "e1"})).await.unwrap();
        tenant.set_policy("Person", json!({})).await.unwrap();
        let steps_json = bytes(json!([{"rename": {"from": "mail", "to": "email"}}]));
        let remediate = RemediateRequest { label: "Person".into(), steps_json, ..Default::default() };
        let job = tenant.ended(&tenant.admin.call(remediate).await.unwrap().job_id).await;
        assert!(job.failure_reason.contains(&uuid("Person/new")), "{job:?}");
        assert_eq!(tenant.properties(json!({"ids": ["Person/new"]})).await, [json!({"mail": "e1"})]);
    }
}

#[tokio::test]
async fn an_erasure_goes_through_and_lists_the_duplicates_that_it_uncovers() {
    let server = Server::start();
    let tenant = with_unique(&server, "default", &["email"]).await;
    tenant.write(vec![since("Person/ana", 1, email("a"))]).await.unwrap();
    tenant.load("people", "key,email\nana,b\n", json!({"validFrom": "2024-01-01"})).await;
    tenant.write(vec![since("Person/bo", 3, email("a"))]).await.unwrap();
    let withdrawal = server.cli(&["sources", "delete", "people", "--confirm"]);
    assert!(withdrawal.stderr.contains("unique index"), "{withdrawal:?}");

    let erased =
        parsed(server.cli(&["erase", "--source", "people", "--confirm", "--json"]).success().as_bytes());
    let ids = ["Person/ana", "Person/bo"].map(uuid);
    assert_eq!(
        erased["stats"]["duplicates"],
        json!([{"label": "Person", "index": "email", "ids": ids, "validTime": "2024-03-01T00:00:00Z"}])
    );
    tenant.app.0.call(patch("Person/bo", 4, json!({"seen": 1}))).await.unwrap();
    tenant.app.0.call(patch("Person/bo", 3, json!({"seen": 2}))).await.unwrap();
    assert_eq!(reason(tenant.create("Person/cy", email("a")).await), Reason::UniqueViolation);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn concurrent_writers_on_three_servers_cannot_break_a_unique_index() {
    const VALUES: usize = 12;
    let Some(schema) = crate::postgres::Schema::fresh() else { return };
    let servers = crate::several_servers::start_servers(&schema.url);
    let first = with_unique(&servers[0], "default", &["email"]).await;
    let tenants = future::join_all(servers.iter().map(|server| Tenant::of(server, "default"))).await;

    let claim = async |writer: usize| {
        let (tenant, mut won) = (&tenants[writer % 3], 0);
        for value in 0..VALUES {
            match tenant
                .write(vec![since(&format!("Person/{writer}-{value}"), 1, email(&format!("v{value}")))])
                .await
            {
                Ok(_) => won += 1,
                Err(error) => assert_eq!(error.reason(), Reason::UniqueViolation),
            }
        }
        won
    };
    assert_eq!(future::join_all((0..12).map(claim)).await.into_iter().sum::<usize>(), VALUES);

    // Then they take a few values from each other and from a staged load, over spans that overlap.
    let contend = async |writer: usize| {
        let (mut random, mut outcomes) = (fastrand::Rng::with_seed(writer as u64), [0; 2]);
        for _ in 0..40 {
            let (start, value) = (random.u8(1..9), format!("e{}", random.u8(..4)));
            let record = since(&format!("Person/{}", random.u8(..8)), start, email(&value));
            let valid_time = months(start, Some(start + random.u8(1..4)));
            let outcome = tenants[writer % 3].write(vec![RecordInput { valid_time, ..record }]).await;
            assert!(
                outcome.as_ref().err().is_none_or(|error| error.reason() == Reason::UniqueViolation),
                "{outcome:?}"
            );
            outcomes[usize::from(outcome.is_ok())] += 1;
        }
        outcomes
    };
    let (csv, options) = (people(2_500, |row| row + 3), json!({"validFrom": "2024-08-01"}));
    let (outcomes, _) =
        tokio::join!(future::join_all((0..9).map(contend)), first.load("people", &csv, options));
    assert!([0, 1].iter().all(|kind| outcomes.iter().any(|counts| counts[*kind] > 0)), "{outcomes:?}");

    let spans =
        first.app.records(json!({"find": "Person", "duringValidTime": {}, "limit": 10_000})).await.unwrap();
    let mut held = Vec::from_iter(spans.iter().map(|span| {
        let Interval { start, end, .. } = span.valid_time.unwrap();
        (parsed(&span.properties_json)["email"].to_string(), start, end.unwrap_or(u64::MAX))
    }));
    held.sort();
    assert!(held.len() > VALUES);
    held.array_windows()
        .for_each(|[one, next]| assert!(one.0 != next.0 || one.2 <= next.1, "{one:?} {next:?}"));
}
