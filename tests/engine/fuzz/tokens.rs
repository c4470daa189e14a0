use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use telha::contracts::Audience;
use telha::contracts::token::{self, Identity, Key, Tenant};

use super::Tally;
use crate::long::rounds;
use crate::mutator::Mutator;

const ROOT: Key = Key::new([7; 32]);

fn identities() -> [Identity; Audience::ALL.len()] {
    Audience::ALL
        .map(|audience| Identity::fitting(audience, &Tenant::new("acme", "org").unwrap(), "w1").unwrap())
}

#[test]
fn a_token_that_was_changed_is_refused() {
    let (tokens, mut mutator) =
        (identities().map(|identity| identity.sign(&ROOT, 1_700_000_000)), Mutator::new(1));
    for _ in 0..rounds(10_000, 500_000) {
        let changed = mutator.text(&tokens);
        let is_same = tokens.iter().any(|token| token == changed.trim_end_matches('='));
        assert!(is_same || token::open(changed.as_bytes(), &[ROOT]).is_err(), "{changed}");
    }
}

/// The holder of a narrow key can sign any bytes.
#[test]
fn a_signed_payload_says_only_what_a_plain_decoder_reads_in_it() {
    let payloads = identities().map(|identity| {
        let bytes = URL_SAFE_NO_PAD.decode(identity.sign(&ROOT, 1_700_000_000)).unwrap();
        bytes[..bytes.len() - 32].to_vec()
    });
    let (mut mutator, mut tally) = (Mutator::new(2), Tally::default());
    for _ in 0..rounds(10_000, 500_000) {
        let (payload, holder) = (mutator.bytes(&payloads), mutator.pick(&identities()).clone());
        let open = |key: &Key| token::open(token::seal(&payload, key).as_bytes(), &[ROOT]);
        let Ok(claims) = tally.count(open(&ROOT)) else { continue };

        let (identity, tenant) = (&claims.identity, claims.identity.tenant());
        let mut said = json!({
            "v": 1, "iat": claims.issued_at_seconds, "aud": identity.audience().as_str(), "wid": identity.worker_id(),
            "tid": tenant.map(Tenant::tenant_id), "oid": tenant.map(Tenant::organization_id),
        });
        said.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let mut rest = &payload[..];
        assert_eq!(rmp_serde::from_read::<_, Value>(&mut rest).unwrap(), said, "{payload:?}");
        // The first byte counts the entries, so none is repeated.
        assert!(
            rest.is_empty() && usize::from(payload[0] - 0x80) == said.as_object().unwrap().len(),
            "{payload:?}"
        );

        let is_within = match holder.tenant() {
            Some(_) => *identity == holder,
            None => identity.audience() == holder.audience(),
        };
        assert_eq!(open(&ROOT.for_identity(&holder)).is_ok(), is_within, "{said} signed by {holder:?}");
    }
    tally.assert_mixed();
}
