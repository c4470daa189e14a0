//! Making and revoking a tenant's access keys, and replacing its derived keys.
//!
//! Each change and its events are one write to the server's space. None but a creation opens the tenant's own, so a
//! key can be revoked while its tenant is damaged or being restored.

use std::collections::BTreeSet;

use telha_contracts::token::{AccessKey, Tenant, names_tenant};
use telha_contracts::v1::*;
use telha_contracts::{Audience, Reason};

use crate::auth::grants::{Digest, Grants, StoredKey};
use crate::auth::keys;
use crate::clock::Clock;
use crate::error::{Error, Result, quoted};
use crate::graph::State;
use crate::graph::codec::damaged;
use crate::limits;
use crate::store::{Snapshot, Space, Store, Transaction};
use crate::tenants::events::{self, SERVER_ACTOR};
use crate::tenants::{Call, Unary, registry};
use crate::time::{self, TxTime, format_micros};

/// One tenant's grants while they are being changed. Every change leaves an event.
struct Edit {
    grants: Grants,
    actor: String,
    now_micros: i64,
    events: Vec<Event>,
}

impl Edit {
    fn begin(server: &Transaction<'_>, tenant: &Tenant, actor: &str, clock: &Clock) -> Result<Self> {
        let grants = Grants::read(server, tenant)?;
        Ok(Self { grants, actor: actor.into(), now_micros: clock.now_micros(), events: Vec::new() })
    }

    fn note(&mut self, kind: &str, detail: &str) {
        let event = events::detailed(kind, Some(&self.grants.tenant), &self.actor, detail);
        self.events.push(Event { time: self.now_micros.cast_unsigned(), ..event });
    }

    fn create(&mut self, name: &str, key: StoredKey) -> Result<()> {
        if self.grants.keys.contains_key(name) {
            return Err(Error::new(
                Reason::AlreadyExists,
                format!("there is an access key {}", quoted(name)),
            )
            .guidance("Choose another name, or revoke that key first."));
        }
        let count = self.grants.keys.len() + 1;
        Error::check_limit("the number of access keys", count, limits::ACCESS_KEYS_PER_TENANT)?;
        self.note("access_key_created", &format!("{name}, for {}", key.audience));
        self.grants.keys.insert(name.into(), key);
        Ok(())
    }

    /// Gives their names.
    fn revoke(&mut self, is_chosen: impl Fn(&str, &StoredKey) -> bool) -> Vec<String> {
        let chosen = self.grants.keys.extract_if(.., |name, key| is_chosen(name, key));
        let names = Vec::from_iter(chosen.map(|(name, _)| name));
        names.iter().for_each(|name| self.note("access_key_revoked", name));
        names
    }

    /// Whoever stole an `admin` key may have made access keys with it, so those go too. Gives their names.
    fn raise_generation(&mut self, audience: Audience, generation: u32) -> Vec<String> {
        if !self.grants.raise_generation(audience, generation) {
            return Vec::new();
        }
        self.note("tenant_key_replaced", &format!("{audience}, by generation {generation}"));
        self.revoke(|_, key| audience == Audience::Admin && key.is_from_tenant_key)
    }

    fn finish(mut self, server: &mut Transaction<'_>) -> Result<Vec<Event>> {
        if !self.events.is_empty() {
            self.grants.write(server)?;
        }
        self.events.iter().try_for_each(|event| events::append(server, event))?;
        Ok(self.events)
    }
}

/// Commits a change, and returns once this server goes by it.
async fn change<T: Send + 'static>(
    call: Call<'_>,
    tenant: &Tenant,
    body: impl Fn(&mut Edit) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (caller, tenant, clock) = (call.caller()?.clone(), tenant.clone(), call.runtime().clock.clone());
    let actor = match call.attribution("", "")?.actor {
        name if name.is_empty() => caller.audience().to_string(),
        name => format!("{}:{name}", caller.audience()),
    };
    let write = call.tenants.server().write(move |server| {
        let mut edit = Edit::begin(server, &tenant, &actor, &clock)?;
        // Another server may have replaced the caller's key a moment ago.
        caller.check_generation(|_| edit.grants.generation(caller.audience()))?;
        Ok((body(&mut edit)?, edit.finish(server)?))
    });
    let (outcome, recorded) = write.await?;
    recorded.iter().for_each(events::log);
    // The change is made either way, and a server that cannot read it soon stops trusting its list.
    let _ = call.tenants.access.catch_up().await;
    Ok(outcome)
}

async fn own_grants(call: Call<'_>) -> Result<Grants> {
    let tenant = call.scope()?.tenant().clone();
    call.tenants.server().read_small(move |server| Grants::read(server, &tenant)).await
}

/// The error does not repeat the name, in case it is a secret in the wrong place.
fn check_name(name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._@-".contains(&byte);
    let most = limits::ACCESS_KEY_NAME_BYTES;
    if name.len() <= most
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(is_allowed)
    {
        return Ok(());
    }
    Err(Error::input(format!(
        "the name of an access key is 1 to {most} characters from A-Z a-z 0-9 . _ @ -, and starts with a letter or a digit"
    )))
}

fn one_of(audiences: impl Iterator<Item = Audience> + Clone, name: &str) -> Result<Audience> {
    audiences.clone().find(|audience| audience.as_str() == name).ok_or_else(|| {
        let names = Vec::from_iter(audiences.map(Audience::as_str));
        Error::input(format!("the audience must be one of {}", names.join(", ")))
    })
}

fn tenant_audiences() -> impl Iterator<Item = Audience> + Clone {
    Audience::ALL.into_iter().filter(|audience| names_tenant(*audience))
}

fn summary(name: String, key: StoredKey) -> AccessKeySummary {
    AccessKeySummary {
        name,
        audience: key.audience.to_string(),
        create_time: key.created_micros.cast_unsigned(),
        expire_time: key.expires_micros.map(i64::cast_unsigned),
        created_by: key.created_by,
        created_with: key.created_with,
    }
}

impl Unary for CreateAccessKeyRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<CreateAccessKeyResponse> {
        check_name(&self.name)?;
        let audience = one_of(AccessKey::AUDIENCES.into_iter(), &self.audience)?;
        let created_micros = call.runtime().clock.now_micros();
        let expires_micros = time::optional_from_wire(self.expire_time, 0)?;
        if let Some(past) = expires_micros.filter(|expiry| *expiry <= created_micros) {
            return Err(Error::input(format!("the key would have expired at {}", format_micros(past))));
        }
        let (secret, maker) = (AccessKey::new(keys::random_bytes()?), call.attribution("", "")?);
        let key = StoredKey {
            digest: Digest::of(secret.secret().as_bytes()),
            audience,
            created_micros,
            expires_micros,
            created_by: maker.actor,
            created_with: maker.credential,
            is_from_tenant_key: call.caller()?.has_tenant_key(),
        };
        // The tenant must be on the list, so that deleting it can revoke the key, and must not be half deleted.
        let tenant = call.tenant_to_write().await?;
        let last_tx = tenant.read_small(State::read_account).await?.last_tx.max(TxTime(1));
        let (listed, digest) = (summary(self.name.clone(), key.clone()), key.digest);
        change(call, call.scope()?.tenant(), move |edit| edit.create(&self.name, key.clone())).await?;
        // A deletion that begins after this look revokes the key. One that began earlier is under way, or has taken
        // `last_tx` out of the tenant's history. Until then nobody has the secret.
        let refusal = match tenant.read_small(State::read_account).await {
            Ok(state) if state.account.check_not_lost(last_tx).is_ok() => None,
            Ok(_) => {
                Some(Error::new(Reason::StateConflict, "the tenant was deleted while the key was being made"))
            }
            Err(error) => Some(error),
        };
        if let Some(error) = refusal {
            let undo = move |edit: &mut Edit| Ok(edit.revoke(|_, key| key.digest == digest));
            change(call, call.scope()?.tenant(), undo).await?;
            return Err(error);
        }
        Ok(CreateAccessKeyResponse { key: Some(listed), secret: secret.secret().into() })
    }
}

impl Unary for ListAccessKeysRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<ListAccessKeysResponse> {
        let keys = own_grants(call).await?.keys.into_iter().map(|(name, key)| summary(name, key));
        Ok(ListAccessKeysResponse { keys: keys.collect() })
    }
}

impl Unary for RevokeAccessKeyRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<RevokeAccessKeyResponse> {
        check_name(&self.name)?;
        let revoke = move |edit: &mut Edit| match edit.revoke(|name, _| name == self.name).is_empty() {
            true => {
                Err(Error::new(Reason::NotFound, format!("there is no access key {}", quoted(&self.name))))
            }
            false => Ok(RevokeAccessKeyResponse {}),
        };
        change(call, call.scope()?.tenant(), revoke).await
    }
}

impl Unary for ListKeyGenerationsRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<ListKeyGenerationsResponse> {
        let grants = own_grants(call).await?;
        let describe = |audience: Audience| KeyGeneration {
            audience: audience.to_string(),
            generation: grants.generation(audience),
        };
        Ok(ListKeyGenerationsResponse { generations: tenant_audiences().map(describe).collect() })
    }
}

impl Unary for SetKeyGenerationRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<SetKeyGenerationResponse> {
        if call.caller()?.has_tenant_key() {
            return Err(Error::new(Reason::ScopeViolation, "a tenant's own key cannot replace its keys")
                .guidance("Sign with a root key, or with the key of the whole audience `admin`."));
        }
        let (audience, generation) = (one_of(tenant_audiences(), &self.audience)?, self.generation);
        // Leaving it out must not pass for having replaced the key.
        if generation == 0 {
            return Err(Error::input("the generation must be 1 or more"));
        }
        let tenant = call.scope()?.tenant().clone();
        let find = move |server: &dyn Snapshot| Ok(registry::space_of(server, &tenant)?);
        let is_tenant_unknown = matches!(call.tenants.server().read_small(find).await, Ok(None));
        let raise = move |edit: &mut Edit| {
            let present = edit.grants.generation(audience);
            if generation < present {
                let message =
                    format!("the key for `{audience}` is of generation {present}, and cannot go back");
                return Err(Error::new(Reason::StateConflict, message));
            }
            let revoked_access_keys = edit.raise_generation(audience, generation);
            Ok(SetKeyGenerationResponse { revoked_access_keys, is_tenant_unknown })
        };
        change(call, call.scope()?.tenant(), raise).await
    }
}

/// For a tenant that is about to be deleted. Its generations stay, so that no replaced key opens its successor.
pub(super) async fn revoke_all(call: Call<'_>, tenant: &Tenant) -> Result<()> {
    change(call, tenant, |edit| Ok(edit.revoke(|_, _| true))).await.map(drop)
}

/// The deletion job's part, while the graph is closed: revokes the keys that were made since [`revoke_all`], and
/// returns once no server goes by them. Blocks.
pub(super) fn revoke_latecomers(store: &dyn Store, clock: &Clock, space: Space, actor: &str) -> Result<()> {
    let (clock, actor) = (clock.clone(), actor.to_owned());
    let write = store.write(Space::SERVER, move |server| {
        let tenant = registry::name_of(server, space)?.ok_or_else(|| damaged("a space has no tenant"))?;
        let mut edit = Edit::begin(server, &tenant, &actor, &clock)?;
        edit.revoke(|_, _| true);
        let has_had_grants = edit.grants.revision > 0;
        edit.finish(server).map(|recorded| (recorded, has_had_grants))
    });
    let (recorded, has_had_grants) = write.wait()?;
    recorded.iter().for_each(events::log);
    // Other servers may not have heard of the first revocation either, and must before the name is free again.
    if !recorded.is_empty() || has_had_grants && !store.is_local() {
        std::thread::sleep(limits::ACCESS_TRUSTED_FOR);
    }
    Ok(())
}

/// A restore's part: raises the store's generations to those of the backup. It takes no access key from there, since
/// any of them may have been revoked since. Gives the tenants that the store lacks one of, and the events of what it
/// changed. Blocks.
pub(super) fn adopt_generations(
    store: &dyn Store,
    clock: &Clock,
    backed_up: Vec<Grants>,
) -> Result<(BTreeSet<Tenant>, Vec<Event>)> {
    let clock = clock.clone();
    let write = store.write(Space::SERVER, move |server| {
        let (mut lacking, mut changes) = (BTreeSet::new(), Vec::new());
        for then in &backed_up {
            let mut edit = Edit::begin(server, &then.tenant, SERVER_ACTOR, &clock)?;
            for audience in tenant_audiences() {
                edit.raise_generation(audience, then.generation(audience));
            }
            if then.keys.iter().any(|(name, key)| edit.grants.keys.get(name) != Some(key)) {
                lacking.insert(then.tenant.clone());
            }
            changes.extend(edit.finish(server)?);
        }
        Ok((lacking, changes))
    });
    write.wait()
}
