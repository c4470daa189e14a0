//! The token format against vectors that were made without this crate, and that every SDK shares.

use serde_json::Value;
use telha_contracts::token::{AccessKey, Identity, Key, Signer, Tenant, open, open_with};

fn vectors() -> (Value, Key) {
    let vectors: Value = serde_json::from_str(include_str!("../token_vectors.json")).unwrap();
    let root = text(&vectors["rootKey"]).parse().unwrap();
    (vectors, root)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn keys_and_tokens_match_byte_for_byte() {
    let (vectors, root) = vectors();
    let issued_at_seconds = vectors["iat"].as_u64().unwrap();
    for case in vectors["signed"].as_array().unwrap() {
        let tenant = case["tid"].as_str().map(|id| Tenant::new(id, text(&case["oid"])).unwrap());
        let identity =
            Identity::new(text(&case["aud"]).parse().unwrap(), tenant, case["wid"].as_str()).unwrap();
        let (audience_key, narrowest_key) =
            (root.for_audience(identity.audience()), root.for_identity(&identity));
        assert_eq!(audience_key.to_hex(), case["audienceKey"]);
        assert_eq!(narrowest_key.to_hex(), case["narrowestKey"]);

        for (key, name) in
            [(&root, "byRoot"), (&audience_key, "byAudienceKey"), (&narrowest_key, "byNarrowestKey")]
        {
            assert_eq!(identity.sign(key, issued_at_seconds), case[name]);
            let claims = open(text(&case[name]).as_bytes(), &[Key::new([0; 32]), root.clone()]).unwrap();
            assert_eq!(
                (&claims.identity, claims.issued_at_seconds, &claims.root),
                (&identity, issued_at_seconds, &root)
            );
        }
    }
}

#[test]
fn a_tenants_key_signs_in_its_own_generation_and_no_other() {
    let (vectors, root) = vectors();
    for case in vectors["generations"].as_array().unwrap() {
        let tenant = Tenant::new(text(&case["tid"]), text(&case["oid"])).ok();
        let identity =
            Identity::new(text(&case["aud"]).parse().unwrap(), tenant, case["wid"].as_str()).unwrap();
        let generation = case["generation"].as_u64().unwrap() as u32;
        let key = root.for_generation(&identity, generation);
        assert_eq!(key.to_hex(), case["key"]);
        let token = identity.sign(&key, 1);
        let signer_in = |present: u32| {
            open_with(token.as_bytes(), std::slice::from_ref(&root), |_, _| present)
                .ok()
                .map(|claims| claims.signer)
        };
        let around = [generation.wrapping_sub(1), generation, generation.wrapping_add(1)];
        assert_eq!(around.map(signer_in), [None, Some(Signer::Tenant { generation }), None]);
    }
}

#[test]
fn an_access_key_is_read_back_and_never_shown() {
    let key = AccessKey::new([0xAB; 32]);
    assert_eq!(format!(" {}\r\n", key.secret()).parse::<AccessKey>().unwrap().secret(), key.secret());
    assert!(!format!("{key:?}").contains("abab"));
    for text in ["", &key.secret()[..69], &key.secret()[6..]] {
        assert!(!text.parse::<AccessKey>().unwrap_err().to_string().contains("abab"));
    }
}

#[test]
fn other_encodings_of_the_map_hold_and_nothing_else_does() {
    let (vectors, root) = vectors();
    for (group, holds) in [("accepted", true), ("refused", false)] {
        for (name, token) in vectors[group].as_object().unwrap() {
            assert_eq!(open(text(token).as_bytes(), std::slice::from_ref(&root)).is_ok(), holds, "{name}");
        }
    }
}

#[test]
fn no_changed_or_shortened_token_holds() {
    let (vectors, root) = vectors();
    let (token, roots) = (text(&vectors["signed"][0]["byRoot"]).as_bytes(), [root]);
    for index in 0..token.len() {
        assert!(open(&token[..index], &roots).is_err());
        for byte in (b' '..=b'~').filter(|byte| *byte != token[index]) {
            let mut changed = token.to_vec();
            changed[index] = byte;
            assert!(open(&changed, &roots).is_err(), "{}", changed.escape_ascii());
        }
    }
}
