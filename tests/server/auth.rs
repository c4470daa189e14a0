//! Both gates, for every method in the descriptors and on both transports; and the life of keys.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::Engine;
use base64::engine::general_purpose::{URL_SAFE, URL_SAFE_NO_PAD};
use prost_reflect::DescriptorPool;
use rustix::process::Signal;
use telha::client::{Client, Options};
use telha::clock::Clock;
use telha::contracts::Audience::{self, *};
use telha::contracts::token::{AccessKey, Identity, Key, Tenant, names_tenant, names_worker, seal};
use telha::contracts::v1::{
    GetAuthSchemeRequest, GetServerInfoRequest, RevokeAccessKeyRequest, SetKeyGenerationRequest,
};
use telha::contracts::{Method, Reason, Retry, Rpc, export, method};
use tonic::transport::Channel;

use crate::access::create;
use crate::harness::{Server, WORKER_ID, eventually, identity};
use crate::wire::{self, DEADLINE, framed, refusal};

const TOKEN: &str = "x-telha-token";
/// Each probe is a message that no method can decode. So one that passes both gates is refused for
/// that, and never runs.
const ADMITTED: Reason = Reason::InputInvalid;
const INFO: &str = GetServerInfoRequest::METHOD.path;
/// A tenant whose keys are of generation 1.
const REPLACED: &str = "replaced";

async fn probe(channel: &Channel, path: &str, credential: Option<(&str, &str)>) -> Reason {
    let headers: Vec<_> = credential.into_iter().chain([DEADLINE]).collect();
    refusal(wire::call(channel, path, &headers, framed(&[0xFF])).await).reason()
}

fn now_seconds() -> u64 {
    Clock::system().now_seconds()
}

fn described_methods() -> Vec<&'static Method> {
    let pool = DescriptorPool::decode(export::file_descriptor_set()).unwrap();
    let mut methods = Vec::new();
    for service in pool.services() {
        for described in service.methods() {
            methods.push(method(&format!("/{}/{}", service.full_name(), described.name())).expect("a rule"));
        }
    }
    methods
}

/// Stated apart from the contract, so that widening a service there is a deliberate act.
fn may_enter(method: &Method) -> &'static [Audience] {
    match method.path.split(['.', '/']).nth(3).unwrap() {
        "AppLayerService" => &[App, Read],
        "SchemaService" => &[App, Read, Admin],
        "WorkerService" => &[Worker, Clarify, Connector],
        "AdminService" => &[Operator],
        "InfoService" => &Audience::ALL,
        other => panic!("say which audiences may enter {other}"),
    }
}

/// A well-signed token with any choice of ids, whether or not the audience takes them.
fn shaped(root: &Key, audience: Audience, has_tenant: bool, has_worker: bool) -> String {
    /// Not a JSON value, whose numbers msgpack would garble.
    #[derive(serde::Serialize)]
    #[serde(untagged)]
    enum Claim {
        Number(u64),
        Text(&'static str),
    }
    use Claim::{Number, Text};
    let mut payload =
        BTreeMap::from([("v", Number(1)), ("iat", Number(now_seconds())), ("aud", Text(audience.as_str()))]);
    if has_tenant {
        payload.extend([("tid", Text("acme")), ("oid", Text("default"))]);
    }
    if has_worker {
        payload.insert("wid", Text(WORKER_ID));
    }
    seal(&rmp_serde::to_vec(&payload).unwrap(), root)
}

/// Good and bad tokens of an audience that has authority, with what each must get.
fn cases(root: &Key, audience: Audience) -> Vec<(String, String, Reason)> {
    use Reason::{TokenExpired, TokenInvalid};
    let (caller, now) = (identity("acme", audience), now_seconds());
    let good = URL_SAFE_NO_PAD.decode(caller.sign(root, now)).unwrap();
    let flipped = |index: usize| {
        let mut bytes = good.clone();
        bytes[index] ^= 1;
        URL_SAFE_NO_PAD.encode(bytes)
    };
    let last_byte_of_iat = good.windows(3).position(|bytes| bytes == b"iat").unwrap() + 7;
    let mut cases = vec![
        ("root key".into(), caller.sign(root, now), ADMITTED),
        ("audience key".into(), caller.sign(&root.for_audience(audience), now), ADMITTED),
        ("narrowest key".into(), caller.sign(&root.for_identity(&caller), now), ADMITTED),
        ("padded".into(), URL_SAFE.encode(&good), ADMITTED),
        ("within the skew".into(), caller.sign(root, now + 29), ADMITTED),
        ("old but alive".into(), caller.sign(root, now - 301), ADMITTED),
        ("expired".into(), caller.sign(root, now - 331), TokenExpired),
        ("future".into(), caller.sign(root, now + 120), TokenExpired),
        ("tampered payload".into(), flipped(last_byte_of_iat), TokenInvalid),
        ("tampered tag".into(), flipped(good.len() - 1), TokenInvalid),
        ("cut short".into(), URL_SAFE_NO_PAD.encode(&good[..good.len() - 1]), TokenInvalid),
        ("empty".into(), String::new(), TokenInvalid),
        ("wrong key".into(), caller.sign(&Key::new([9; 32]), now), TokenInvalid),
    ];
    let with_subject = |subject: serde_json::Value| {
        let signed = URL_SAFE_NO_PAD.decode(caller.sign(root, now)).unwrap();
        let mut payload = signed[..signed.len() - 32].to_vec();
        // The first byte counts the map's entries.
        payload[0] += 1;
        payload.extend(
            rmp_serde::to_vec("sub").unwrap().into_iter().chain(rmp_serde::to_vec(&subject).unwrap()),
        );
        seal(&payload, root)
    };
    cases.extend([
        ("a subject".into(), with_subject("é".repeat(127).into()), ADMITTED),
        ("too long a subject".into(), with_subject("é".repeat(128).into()), TokenInvalid),
        ("an empty subject".into(), with_subject("".into()), TokenInvalid),
        ("a subject that is no text".into(), with_subject(true.into()), TokenInvalid),
    ]);
    if names_tenant(audience) {
        let replaced = identity(REPLACED, audience);
        let signed_in = |generation| replaced.sign(&root.for_generation(&replaced, generation), now);
        cases.extend([
            ("the first generation".into(), signed_in(0), TokenInvalid),
            ("the present generation".into(), signed_in(1), ADMITTED),
            ("the next generation".into(), signed_in(2), TokenInvalid),
        ]);
    }
    for shape in [(false, false), (false, true), (true, false), (true, true)] {
        let expected =
            if shape == (names_tenant(audience), names_worker(audience)) { ADMITTED } else { TokenInvalid };
        cases.push((format!("shape {shape:?}"), shaped(root, audience, shape.0, shape.1), expected));
    }
    let others =
        [("other", "default", WORKER_ID), ("acme", "other", WORKER_ID), ("acme", "default", "other")].map(
            |(tenant, organization, id)| {
                Identity::fitting(audience, &Tenant::new(tenant, organization).unwrap(), id)
            },
        );
    let narrow_keys = others
        .into_iter()
        .map(Result::unwrap)
        .filter(|other| names_tenant(audience) && *other != caller)
        .map(|other| (format!("key of {other:?}"), root.for_identity(&other)));
    let audience_keys = Audience::ALL
        .into_iter()
        .filter(|other| *other != audience)
        .map(|other| (format!("key of {other}"), root.for_audience(other)));
    cases.extend(
        narrow_keys.chain(audience_keys).map(|(name, key)| (name, caller.sign(&key, now), TokenInvalid)),
    );
    cases
}

#[tokio::test]
async fn every_method_is_gated_on_both_transports() {
    let server = Server::start();
    let (public, guarded): (Vec<_>, Vec<_>) =
        described_methods().into_iter().partition(|method| method.is_public());
    assert_eq!(public.iter().map(|method| method.name).collect::<Vec<_>>(), ["GetAuthScheme"]);
    assert!(!guarded.is_empty() && server.addresses().len() == 2);

    let (admin, mut access_keys) = (server.client_for("acme", Admin).await, Vec::new());
    for audience in AccessKey::AUDIENCES {
        let revoked = create(&admin, "revoked", audience).await;
        admin.call(RevokeAccessKeyRequest { name: "revoked".into() }).await.unwrap();
        access_keys.push((audience, create(&admin, audience.as_str(), audience).await, revoked));
    }
    let admin = server.client_for(REPLACED, Admin).await;
    for audience in Audience::ALL.into_iter().filter(|audience| names_tenant(*audience)) {
        admin.call(SetKeyGenerationRequest { audience: audience.to_string(), generation: 1 }).await.unwrap();
    }

    for address in server.addresses() {
        let channel = wire::connect(address).await;
        assert!(wire::call(&channel, public[0].path, &[], framed(&[])).await.is_none());
        for method in &guarded {
            let path = method.path;
            assert_eq!(probe(&channel, path, None).await, Reason::TokenMissing, "{path} at {address}");
            for (audience, live, revoked) in &access_keys {
                let as_token = probe(&channel, path, Some((TOKEN, &server.token("acme", *audience)))).await;
                let cut_short = &live[..live.len() - 1];
                for (key, expected) in [
                    (&**live, as_token),
                    (&**revoked, Reason::TokenInvalid),
                    (cut_short, Reason::TokenInvalid),
                ] {
                    let reason = probe(&channel, path, Some((TOKEN, key))).await;
                    assert_eq!(reason, expected, "{path} at {address} with an access key for {audience}");
                }
            }
            for audience in Audience::ALL {
                if method.audiences.contains(&audience) {
                    assert!(may_enter(method).contains(&audience), "{path} is open to {audience}");
                    for (case, token, expected) in cases(&server.key(), audience) {
                        let reason = probe(&channel, path, Some((TOKEN, &token))).await;
                        assert_eq!(reason, expected, "{path} at {address} as {audience}: {case}");
                    }
                } else {
                    let is_inside = may_enter(method).contains(&audience);
                    let expected = if is_inside { Reason::ScopeViolation } else { Reason::AudienceWrong };
                    let reason = probe(&channel, path, Some((TOKEN, &server.token("acme", audience)))).await;
                    assert_eq!(reason, expected, "{path} at {address} as {audience}");
                }
            }
        }
    }
}

#[test]
fn the_audience_read_has_every_read_of_an_app_and_nothing_else() {
    for method in described_methods() {
        let is_apps_read = method.audiences.contains(&App) && method.retry == Retry::Read;
        assert_eq!(method.audiences.contains(&Read), is_apps_read, "{}", method.path);
    }
}

#[tokio::test]
async fn a_token_may_travel_under_a_scheme() {
    let custom =
        [("TELHA_GRPC_CREDENTIAL_HEADER", "X-Credential"), ("TELHA_GRPC_CREDENTIAL_SCHEME", "Telha")];
    for (settings, header, scheme) in
        [(&[][..], "authorization", "Bearer"), (&custom, "x-credential", "Telha")]
    {
        let server = Server::start_with(settings);
        let advertised = server.client().await.call(GetAuthSchemeRequest {}).await.unwrap();
        assert_eq!((&*advertised.header, &*advertised.scheme), (header, scheme));

        let (channel, token) = (wire::connect(&server.addresses()[0]).await, server.token("acme", App));
        for (name, value, expected) in [
            (header, format!("{scheme} {token}"), ADMITTED),
            (header, format!("{}  {token}", scheme.to_uppercase()), ADMITTED),
            (header, format!("{scheme} {token}x"), Reason::TokenInvalid),
            (header, format!("{scheme}{token}"), Reason::TokenMissing),
            (header, format!("Basic {token}"), Reason::TokenMissing),
            ("x-other", format!("{scheme} {token}"), Reason::TokenMissing),
            (TOKEN, token.clone(), ADMITTED),
        ] {
            assert_eq!(probe(&channel, INFO, Some((name, &value))).await, expected, "{name}: {value}");
        }
    }
}

#[tokio::test]
async fn keys_rotate_on_a_running_server() {
    let keys = [Key::new([1; 32]), Key::new([2; 32])];
    let [old, new] = keys.clone().map(|key| key.to_hex());
    let tokens = keys.map(|key| identity("acme", App).sign(&key.for_audience(App), now_seconds()));
    let mut server = Server::stopped();
    server.set("TELHA_GRPC_TOKEN_KEY_FILE", "keys");
    fs::write(server.path("keys"), &old).unwrap();
    server.restart();
    let channel = wire::connect(&server.addresses()[0]).await;

    for (reloads, (file, expected)) in (1..).zip([
        (old.clone(), [ADMITTED, Reason::TokenInvalid]),
        (format!("\u{FEFF}{}\r\n\r\n {old} \r\n", new.to_uppercase()), [ADMITTED, ADMITTED]),
        ("not a key".into(), [ADMITTED, ADMITTED]),
        (new, [Reason::TokenInvalid, ADMITTED]),
    ]) {
        fs::write(server.path("keys"), &file).unwrap();
        server.signal(Signal::HUP);
        eventually("the reload", || (server.log().matches("root keys").count() == reloads).then_some(()))
            .await;
        for (token, expected) in tokens.iter().zip(expected) {
            assert_eq!(probe(&channel, INFO, Some((TOKEN, token))).await, expected, "{file:?}");
        }
    }
    assert!(!server.data_dir().join("token.key").exists());
}

#[tokio::test]
async fn the_first_start_makes_a_private_key_and_later_ones_keep_it() {
    let mut server = Server::stopped_on_lmdb();
    server.restart();
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(server.data_dir()), mode(server.data_dir().join("token.key"))), (0o700, 0o600));
    let key = server.key();
    assert_ne!(key, Server::start().key());
    server.restart();
    assert_eq!(key, server.key());
    assert!(!server.log().contains(&key.to_hex()));
}

#[tokio::test]
async fn the_command_line_prints_tokens_and_narrow_keys() {
    let server = Server::start();
    let channel = wire::connect(&server.addresses()[0]).await;
    let try_token = async |arguments: &str| {
        let token = server.cli(&arguments.split(' ').collect::<Vec<_>>()).success();
        probe(&channel, INFO, Some((TOKEN, token.trim()))).await
    };
    for (key, fitting, too_wide) in [
        ("--audience app --tenant a", "--tenant a", "--tenant b"),
        ("--audience app", "--tenant b --org c", "--audience admin"),
        ("--audience worker", "--audience worker --worker-id w", "--audience operator"),
        (
            "--audience connector --tenant a --worker-id w",
            "--audience connector --tenant a --worker-id w",
            "--audience connector --tenant a --worker-id v",
        ),
    ] {
        let printed = server.cli(&format!("key {key}").split(' ').collect::<Vec<_>>()).success();
        fs::write(server.path("narrow"), printed).unwrap();
        assert_eq!(try_token(&format!("token --key-file narrow {fitting}")).await, ADMITTED, "{key}");
        assert_eq!(
            try_token(&format!("token --key-file narrow {too_wide}")).await,
            Reason::TokenInvalid,
            "{key}"
        );
        assert_eq!(try_token(&format!("token {too_wide}")).await, ADMITTED, "{key}");
    }

    for misuse in [
        &["token", "--audience", "worker"][..],
        &["token", "--audience", "operator", "--tenant", "a"],
        &["token", "--tenant", "a/b"],
        &["key", "--audience", "worker", "--tenant", "a"],
        &["key", "--audience", "connector", "--tenant", "a"],
    ] {
        let output = server.cli(misuse);
        assert_eq!((output.code, &*output.stdout), (2, ""), "{misuse:?}");
    }

    let stranger = server.cli(&["key", "--new"]).success().parse().unwrap();
    let error = Client::connect(Options { key: Some(stranger), ..server.options() }).await.unwrap_err();
    assert_eq!(error.reason(), Reason::TokenInvalid);
    assert!(error.details().guidance.as_ref().unwrap().contains("telha key"));
}
